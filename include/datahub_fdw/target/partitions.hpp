// Makes the partitions of periods, while others read and write the table.
//
// CREATE TABLE ... PARTITION OF would lock the parent against everyone, and a sync that did that
// after writing would deadlock with readers and other workers. So we create a plain table and
// attach it, for which ShareUpdateExclusiveLock on the parent is enough. That lock conflicts with
// itself, so two who need one partition take turns, and the second finds it there.
#pragma once

#include <functional>

#include "datahub_fdw/target/partition_settings.hpp"
#include "datahub_fdw/target/policy.hpp"

namespace datahub::sync {

// {parent}_{label}, with the parent's name shortened if it must be.
std::string partition_name(Oid parent, const std::string &label);

// Makes a partition for each of these values of the key that has a period and no partition yet.
// This backend must not have the table open. Returns the new partitions' qualified names.
std::vector<std::string> create_partitions(const PartitionSettings &settings,
                                           std::vector<Datum> values);

// Runs body as the table's owner. Throws unless the current role has that role's privileges.
void as_table_owner(Oid table, const std::function<void()> &body);

// The partitions that auto_partitioning must make before some steps can be written.

// A value that fits no period is passed over, so that writing its row reports a missing partition.
struct MissingPartitions {
    // Runs as the plan's role.
    static std::optional<MissingPartitions> find(const TablePlan &plan,
                                                 std::span<const Step> steps);

    // No writer may have the target open. The plan stays right, since a new partition has only what
    // its parent has.
    void create() const;

    PartitionSettings settings;
    std::vector<Datum> values;
};

} // namespace datahub::sync
