// Dates and times from text, as MySQL, Oracle, Java and Go print them. Call it inside pg::call.
#pragma once

#include <optional>

#include "datahub_fdw/convert/cell_format.hpp"

namespace datahub::convert {

// Whether the text is like 2024-06-10 12:00:00+08, which means the same under every setting.
bool is_iso_time(std::string_view text);

// The date or timestamp that text of this form names, if it has no zone and is plainly valid.
std::optional<Datum> read_usual_time(std::string_view text, Oid type, int32 typmod);

// A value of the type, which is date, time, timetz, timestamp or timestamptz, from UTF-8.
// It is empty for a zero date that zero_dates makes NULL.
std::optional<Datum> time_from_text(const CellFormat &format, std::string_view bytes, Oid type,
                                    int32 typmod);

} // namespace datahub::convert
