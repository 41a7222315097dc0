// Cells as text that PostgreSQL can store. Call these inside pg::call.
//
// A result points into the argument or into CurrentMemoryContext, and has no terminator.
#pragma once

#include <string_view>

#include "datahub_fdw/client/page.hpp"
#include "datahub_fdw/pg/postgres.hpp"

namespace datahub::convert {

// Describes the cells of one field.
struct CellFormat {
    client::FieldType type;
    int64 microseconds_per_tick = 1; // for an integer that is read as a time
    bool strip_invalid_text = false;
    bool raw_bytes = false; // a BLOB's payload: a STRING, except that bytea takes it as it is
};

// Whether the bytes are ASCII without NUL, and so mean the same in every server encoding.
bool is_plain_ascii(std::string_view bytes);

// Converts UTF-8 to the database's encoding. NUL and invalid bytes are an error, unless `strip`.
std::string_view storable_text(std::string_view bytes, bool strip);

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
