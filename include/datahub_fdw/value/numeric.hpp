// Builds numeric values without numeric_in. Call these inside pg::call.
#pragma once

#include "datahub_fdw/pg/postgres.hpp"

namespace datahub::value {

// These give what numeric_in would, for a value of usual size that fits the typmod. Otherwise they
// give 0, and the caller asks numeric_in, for the value or the error.
Datum numeric_from_text(std::string_view text, int32 typmod);
// The bytes are a big-endian integer in two's complement, with `wire_scale` digits after the point.
Datum numeric_from_bytes(std::string_view bytes, int32 wire_scale, int32 typmod);

// The same bytes as text.
std::string_view decimal_digits(std::string_view bytes, int32 scale);

} // namespace datahub::value
