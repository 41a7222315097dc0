// Cells as text that PostgreSQL can store. Call these inside pg::call.
//
// A result points into the argument or into CurrentMemoryContext, and has no terminator.
#pragma once

#include <string_view>

#include "datahub_fdw/convert/cell_format.hpp"

namespace datahub::convert {

// Whether the bytes are ASCII without NUL, and so mean the same in every server encoding.
bool is_plain_ascii(std::string_view bytes);

// Whether the bytes are UTF-8 without NUL.
bool is_valid_text(std::string_view bytes);

// Converts UTF-8 to the database's encoding. NUL and invalid bytes fall under invalid_text.
std::string_view storable_text(const CellFormat &format, std::string_view bytes);

// The start of any bytes, fit for a message. This result has a terminator.
const char *printable_text(std::string_view bytes);

// Returns the same text for equal values, whichever format and writer produced them.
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
