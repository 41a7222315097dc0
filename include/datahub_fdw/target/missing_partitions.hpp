// The partitions that auto_partitioning must make before some steps can be written.
#pragma once

#include "datahub_fdw/target/partition_settings.hpp"
#include "datahub_fdw/target/policy.hpp"

namespace datahub::sync {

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
