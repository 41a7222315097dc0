// A table's auto_partitioning properties.
//
// Version 1.0 stored any value for them, so what is wrong with one is a warning and never an error.
#pragma once

#include "datahub_fdw/sync/partitions/period_key.hpp"
#include "datahub_fdw/sync/types.hpp"

namespace datahub::sync {

inline constexpr std::string_view partitioning_prefix = "auto_partitioning.";
// Hologres' limit on num_precreate. It also keeps a wrong date from making a partition.
inline constexpr int most_periods_ahead = 512;

struct PartitionSettings {
    // The table must be locked.
    static PartitionSettings load(Oid table);

    bool enabled = false;
    // Both are set if the table is enabled, and its key and properties say what its periods are.
    std::optional<PeriodKey> key;
    std::optional<Calendar> calendar;
    int num_precreate = 4;
    std::optional<int> num_retention; // none to keep all
    std::vector<pg::Error> problems;
    // The last problem is one between properties that are each valid, or that one is missing.
    bool is_inconsistent = false;

    bool makes_partitions() const { return calendar && key->default_partition == InvalidOid; }
};

// Whether the property is one that PartitionSettings reads, or keep_alive.
bool is_partitioning_property(std::string_view key);

// Call it after storing or unsetting such a property. It fixes the time zone, and tells the user
// what is wrong with the value or is left for them to do.
void partitioning_property_changed(Oid table, std::string_view name,
                                   const std::optional<std::string> &value);

// Stores the session's time zone as the table's, unless it has one.
void fix_time_zone(Oid table);

bool is_kept_alive(Oid partition);

// Keeps the problems of a sync's target in sync_status.warning for as long as they last.
void warn_of_partitioning(SyncId id, Oid table);

} // namespace datahub::sync
