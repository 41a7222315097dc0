// Cells as text that PostgreSQL can store. Call these inside pg::call.
//
// A result points into the argument or into CurrentMemoryContext, and has no terminator.
#pragma once

#include <string_view>

#include "datahub_fdw/client/page.hpp"
#include "datahub_fdw/convert/conversion.hpp"

namespace datahub::convert {

// Whether the bytes are ASCII without NUL, and so mean the same in every server encoding.
bool is_plain_ascii(std::string_view bytes);

// UTF-8 from the wire in the database's encoding. NUL and invalid bytes are an error, or dropped.
std::string_view storable_text(std::string_view bytes, bool strip);

// The same text for the same value, whichever format carried it and however its writer spelt it.
std::string_view cell_as_text(const CellFormat &format, const client::Cell &cell);

// The shortest digits that read back as the value, as PostgreSQL prints them.
std::string_view real_as_text(float value);
std::string_view real_as_text(double value);

// JSON without the escape \u0000, which jsonb refuses.
std::string_view without_escaped_nul(std::string_view json);

inline char *c_string(std::string_view text)
{
    return pnstrdup(text.empty() ? "" : text.data(), text.size());
}

} // namespace datahub::convert
