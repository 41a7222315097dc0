#include "datahub_fdw/sync/write/target_writer.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/sync/write/direct/direct_writer.hpp"
#include "datahub_fdw/sync/write/missing_partitions.hpp"
#include "datahub_fdw/sync/write/sql_writer.hpp"

namespace datahub::sync {

TargetWriter::TargetWriter(const TablePlan &plan, const WritePolicy &policy,
                           bool may_write_directly)
    : plan_(plan), writes_directly_(may_write_directly && direct_write_enabled)
{
    if (!writes_directly_)
        return;
    pg::call([&] {
        const char *name = plan.target.name().c_str();
        const char *reason = why_session_needs_sql(plan.target);
        reason = reason != nullptr ? reason : policy.needs_sql();
        writes_directly_ = reason == nullptr;
        if (writes_directly_)
            elog(DEBUG1, "writing to %s directly", name);
        else
            elog(DEBUG1, "writing to %s through SQL: %s", name, reason);
    });
}

void TargetWriter::make_partitions_for(std::span<const Step> steps)
{
    if (const auto missing = MissingPartitions::find(plan_, steps)) {
        // The direct writer has the table open, and knows only the partitions that it began with.
        finish();
        direct_.reset();
        missing->create();
    }
}

void TargetWriter::write(const Write &write, std::span<const Row> rows)
{
    Assert(write.fallback == nullptr || rows.size() == 1);
    if (writer_for(write).write(write, rows) == 0 && write.fallback != nullptr)
        this->write(*write.fallback, rows);
}

void TargetWriter::finish()
{
    if (direct_)
        direct_->finish();
}

Writer &TargetWriter::writer_for(const Write &write)
{
    const pg::UseMemory use(memory_);
    const bool directly = writes_directly_ && write.kind != Write::Kind::Update;
    std::unique_ptr<Writer> &writer = directly ? direct_ : sql_;
    if (!writer)
        writer = directly ? make_direct_writer(plan_) : make_sql_writer(plan_.target);
    return *writer;
}

} // namespace datahub::sync
