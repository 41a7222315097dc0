// A partition key whose values fall into periods.
#pragma once

#include "datahub_fdw/sync/partitions/calendar.hpp"

extern "C" {
#include "access/attnum.h"
}

namespace datahub::sync {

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
