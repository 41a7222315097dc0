// Carries out the steps for one target, with the direct writer where it can and else through SQL.
#pragma once

#include "datahub_fdw/target/policy.hpp"

namespace datahub::sync {

// The setting datahub_fdw.direct_write.
inline bool direct_write_enabled = true;

// It lives and is used as a Writer is. The caller is connected to SPI.
class TargetWriter {
public:
    TargetWriter(const TablePlan &plan, const WritePolicy &policy, bool may_write_directly);

    // Creates the partitions that the steps need, if the target has auto_partitioning.
    void make_partitions_for(std::span<const Step> steps);
    void write(const Write &write, std::span<const Row> rows);
    Row row_in_hand() const { return writer_ ? writer_->row_in_hand() : Row{}; }
    void finish();

private:
    Writer &writer();

    const TablePlan &plan_;
    MemoryContext memory_ = CurrentMemoryContext;
    bool writes_directly_;
    std::unique_ptr<Writer> writer_; // made at the first write
};

} // namespace datahub::sync
