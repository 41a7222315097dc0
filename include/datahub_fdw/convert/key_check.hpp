// Warns when a conversion changes the value of a key, since two rows may then become one.
// Call these inside pg::call.
#pragma once

#include "datahub_fdw/convert/conversion.hpp"

namespace datahub::convert {

// Makes the conversion check each of its results. It costs nothing if it can change no value.
void watch_as_key(Conversion &conversion);

// The same check for one result of a cast. Neither value is NULL.
void check_key_cast(Oid from_type, Datum from, Oid to_type, Datum to);

} // namespace datahub::convert
