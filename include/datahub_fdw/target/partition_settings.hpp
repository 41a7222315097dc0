// A table's auto_partitioning properties.
//
// An invalid value is an error. Values that do not fit the table or each other are only a problem
// that keeps partitions from being made, because scripts set the keys one at a time.
#pragma once

#include "datahub_fdw/settings/properties.hpp"
#include "datahub_fdw/target/periods.hpp"

namespace datahub::sync {

inline constexpr std::string_view partitioning_prefix = "auto_partitioning.";

struct PartitionSettings {
    // The table must be locked. Throws if a stored value is not valid.
    static PartitionSettings load(Oid table);

    bool enabled = false;
    // Both are set if the table is enabled, and its key and properties say what its periods are.
    std::optional<PeriodKey> key;
    std::optional<Calendar> calendar;
    int num_precreate = 0;
    std::optional<int> num_retention; // none to keep all
    std::optional<pg::Error> problem;
    // The problem is one between properties, or that one is missing.
    bool is_inconsistent = false;

    bool makes_partitions() const { return calendar && key->default_partition == InvalidOid; }
};

// Whether the property is one that PartitionSettings reads, or keep_alive.
bool is_partitioning_property(std::string_view key);

// Call it after storing or unsetting such a property. It refuses an invalid value, fixes the time
// zone, and tells the user what is left for them to do.
void partitioning_property_changed(Oid table, std::string_view name,
                                   const std::optional<std::string> &value);

// Stores the session's time zone as the table's, unless it has one. Throws if it is not valid.
void fix_time_zone(Oid table);

bool is_kept_alive(Oid partition);

// Keeps the problem of a sync's target in sync_status.warning for as long as it lasts.
void warn_of_partitioning(SyncId id, Oid table);

} // namespace datahub::sync
