// The periods into which auto_partitioning divides time: their labels, and when they begin.
//
// A period is a stretch of the wall clock, and begins the first time that the clock reaches it.
// So periods never overlap and leave no gap, whatever daylight saving does. In New York the hour
// 2024110301 lasts two hours, and the hour 2024031002 is empty.
#pragma once

#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "pgtime.h"
}

namespace datahub::sync {

enum class TimeUnit { Hour, Day, Month, Quarter, Year };

// Consecutive periods have consecutive numbers.
using Period = int64;

struct Calendar {
    using WallTime = std::chrono::local_seconds;
    using Instant = std::chrono::sys_seconds;

    TimeUnit unit;
    bool has_hyphens;
    const pg_tz *zone;

    // A label has room for the years 1 to 9999. Other times have no period.
    std::optional<Period> period_of(WallTime time) const;
    std::optional<Period> period_of(Instant time) const;
    std::optional<Period> period_of(std::string_view text) const;
    Period current_period() const;

    WallTime wall_start(Period period) const;
    Instant start(Period period) const;
    // Such as 20241122, or 2024-4 for a quarter with hyphens.
    std::string label(Period period) const;
};

} // namespace datahub::sync
