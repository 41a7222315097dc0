// Names of time zones that PostgreSQL may not read as their writer meant them.
#pragma once

#include <optional>

#include "datahub_fdw/convert/cell_format.hpp"

extern "C" {
#include "datatype/timestamp.h"
}

namespace datahub::convert {

// Whether PostgreSQL takes the zone for a POSIX rule, and so counts its offset west of Greenwich,
// as it does for UTC+8 and UTC8.
bool counts_westward(std::string_view zone);

// The rest is for use inside pg::call.

// Seconds east of Greenwich, if the current time zone goes by this abbreviation around the local
// time or today. Otherwise PostgreSQL's list of abbreviations applies.
std::optional<int> offset_in_current_zone(const char *abbreviation, Timestamp local_time);

// For one that is left to that list: warns if it has another meaning somewhere.
void warn_if_ambiguous(const CellFormat &format, const char *abbreviation, Timestamp local_time);

} // namespace datahub::convert
