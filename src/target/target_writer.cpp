#include "datahub_fdw/target/target_writer.hpp"
#include "datahub_fdw/catalog/stats.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/target/direct/direct_writer.hpp"
#include "datahub_fdw/target/missing_partitions.hpp"
#include "datahub_fdw/target/probes.hpp"
#include "datahub_fdw/target/sql_writer.hpp"

namespace datahub::sync {
namespace {

pg::Error no_old_row(const TablePlan &plan, const Write &write)
{
    std::vector<std::string> names;
    for (const AttrNumber column : excluding(plan.filled, write.filled))
        names.push_back(plan.target.column_name(column));
    return pg::Error(
               ERRCODE_NO_DATA_FOUND,
               fmt::format("the update leaves columns unchanged, but {} has no row with its key",
                           plan.target.name()))
        .detail(fmt::format("It has no value for: {}.", client::join(names)))
        .hint("Load the row from upstream. If those columns were dropped upstream, drop them here "
              "too. If they are your own, list the others in the property \"columns\", which also "
              "leaves out any that are added upstream later.");
}

} // namespace

TargetWriter::TargetWriter(const TablePlan &plan, const WritePolicy &policy,
                           bool may_write_directly)
    : plan_(plan), writes_directly_(may_write_directly && direct_write_enabled)
{
    // A lone change always takes SQL. That is no news, so sync_stats shows what more would take.
    const char *reason = direct_write_enabled ? nullptr : "datahub_fdw.direct_write is off";
    pg::call([&] {
        reason = reason != nullptr ? reason : why_session_needs_sql(plan.target);
        reason = reason != nullptr ? reason : policy.needs_sql();
        note_write_path(plan.target.relid(), reason);
        if (!writes_directly_)
            return;
        const char *name = plan.target.name().c_str();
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
        writer_.reset();
        missing->create();
    }
}

void TargetWriter::write(const Write &write, std::span<const Row> rows)
{
    Assert(write.fallback == nullptr || rows.size() == 1);
    // Without a key, an update gets here only if `filter` has excluded its before image.
    if (write.needs_row && !plan_.keyed())
        throw no_old_row(plan_, write);
    const size_t found = writer().write(write, rows);
    const bool deletes = write.kind == Write::Kind::Delete;
    // Row security takes SQL, where it passes over a hidden row without an error.
    if (!writes_directly_ && found < rows.size() && (deletes || write.kind == Write::Kind::Update))
        refuse_hidden_rows(plan_, deletes ? CMD_DELETE : CMD_UPDATE, rows);
    if (write.fallback != nullptr && found == 0)
        this->write(*write.fallback, rows);
    if (write.needs_row && found < rows.size())
        throw no_old_row(plan_, write);
}

void TargetWriter::finish()
{
    if (writer_)
        writer_->finish();
}

Writer &TargetWriter::writer()
{
    const pg::UseMemory use(memory_);
    if (!writer_)
        writer_ = writes_directly_ ? make_direct_writer(plan_) : make_sql_writer(plan_.target);
    return *writer_;
}

} // namespace datahub::sync
