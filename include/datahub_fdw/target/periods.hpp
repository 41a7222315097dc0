// The periods into which auto_partitioning divides time, and the partition keys that hold them.
#pragma once

#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "access/attnum.h"
#include "pgtime.h"
}

namespace datahub::sync {

// A period is a stretch of the wall clock, and begins the first time that the clock reaches it.
// So periods never overlap and leave no gap, whatever daylight saving does. In New York the hour
// 2024110301 lasts two hours, and the hour 2024031002 is empty.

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

// A partition key whose values fall into periods.
struct PeriodKey {
    // Locks the table. None unless it is partitioned by one column of a type that fits.
    static std::optional<PeriodKey> of(Oid table);

    bool is_integer() const;
    std::optional<Period> period_of(Datum value, const Calendar &calendar) const;
    // The lowest value in the period.
    Datum first_value(Period period, const Calendar &calendar) const;
    // The FOR VALUES clause of the period's partition.
    std::string bound(Period period, const Calendar &calendar) const;

    // Removes the values that lie within the bounds of some partition.
    void remove_covered(std::vector<Datum> &values) const;
    // Whether the partition's bounds admit no value of another period.
    bool is_confined(Oid partition, Period period, const Calendar &calendar) const;

    Oid table;
    AttrNumber column;
    Oid type; // never a domain
    bool is_list;
    Oid default_partition;
};

} // namespace datahub::sync
