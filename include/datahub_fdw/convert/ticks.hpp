// Times that come as a count since 1970. Call these inside pg::call.
#pragma once

#include "datahub_fdw/convert/cell_format.hpp"

namespace datahub::convert {

// A timestamptz. Warns if the count seems to be in another unit than the format's.
Datum read_ticks(const CellFormat &format, int64 ticks);

// A hint that names the unit in which the count would be a time near today.
const char *hint_for_unit(const CellFormat &format, int64 ticks);

} // namespace datahub::convert
