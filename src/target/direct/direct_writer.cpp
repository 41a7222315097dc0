#include <unordered_map>

#include "datahub_fdw/target/direct/direct_writer.hpp"
#include "datahub_fdw/target/direct/table_writer.hpp"

extern "C" {
#include "access/xact.h"
#include "access/xlog.h"
#include "commands/extension.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
}

namespace datahub::sync {
namespace direct {
namespace {

// Bounds the memory that defaults take, and how old a probe's snapshot gets.
constexpr size_t rows_at_once = 4096;
// The default of wal_writer_flush_after: woken for less, the WAL writer would not flush.
constexpr XLogRecPtr wal_worth_flushing = 1 << 20;

bool may_insert(const Write &write)
{
    return write.kind == Write::Kind::Insert || write.kind == Write::Kind::Upsert;
}

class DirectWriter final : public Writer {
public:
    explicit DirectWriter(const TablePlan &plan)
        : statement_(plan), versions_(plan.target, plan.version_column)
    {
        pg::call([&] {
            statement_.begin();
            buffer_.begin(statement_.estate());
            defaults_memory_ = AllocSetContextCreate(
                statement_.estate()->es_query_cxt, "datahub_fdw defaults", ALLOCSET_DEFAULT_SIZES);
        });
    }

    size_t write(const Write &write, std::span<const Row> rows) override
    {
        Assert(write.immutable.empty());
        found_ = 0;
        // Triggers and foreign keys must find each row to be a statement of its own.
        const size_t step = statement_.plan().traits.fires_row_triggers ? 1 : rows_at_once;
        pg::call([&] {
            statement_.turn_to(write);
            for (size_t done = 0; done < rows.size(); done += step)
                run_command(write, rows.subspan(done, std::min(step, rows.size() - done)));
            CommandCounterIncrement();
        });
        return found_;
    }

    Row row_in_hand() const override { return statement_.row_in_hand; }

    void finish() override
    {
        pg::call([&] {
            buffer_.end();
            statement_.end();
        });
    }

private:
    struct Destination {
        TableWriter writer;
        std::vector<Row> rows;
    };

    void run_command(const Write &write, std::span<const Row> rows)
    {
        CommandCounterIncrement();
        PushActiveSnapshot(GetTransactionSnapshot());
        statement_.estate()->es_snapshot = GetActiveSnapshot();
        statement_.estate()->es_output_cid = GetCurrentCommandId(true);
        if (may_insert(write))
            statement_.fill_defaults(rows, defaults_memory_);
        if (statement_.is_partitioned())
            write_partitions(write, rows);
        else
            found_ += destination(statement_.root()).writer.write(write, rows);
        statement_.row_in_hand = {};
        PopActiveSnapshot();
        MemoryContextReset(defaults_memory_);
        flush_wal_in_background();
    }

    // A batch is over before the WAL writer wakes by itself, and the commit would wait for it all.
    void flush_wal_in_background()
    {
        if (XactLastRecEnd < wal_handed_over_ + wal_worth_flushing)
            return;
        XLogSetAsyncXactLSN(XactLastRecEnd);
        wal_handed_over_ = XactLastRecEnd;
    }

    // No constraint spans partitions, so their order shows only to a subscriber, and to the
    // defaults that an update evaluates.
    void write_partitions(const Write &write, std::span<const Row> rows)
    {
        const TableTraits &traits = statement_.plan().traits;
        const bool keeps_order = traits.is_published ||
                                 (write.kind == Write::Kind::Update && traits.order_shows_outside);
        for (const Row &row : rows) {
            CHECK_FOR_INTERRUPTS();
            statement_.row_in_hand = row;
            ResultRelInfo *partition =
                may_insert(write) ? statement_.route(row) : statement_.route_key(row);
            if (partition == nullptr)
                continue;
            Destination &to = destination(partition);
            if (to.rows.empty() && keeps_order)
                write_routed(write);
            if (to.rows.empty())
                routed_.emplace_back(RelationGetRelid(partition->ri_RelationDesc), &to);
            to.rows.push_back(row);
        }
        write_routed(write);
    }

    void write_routed(const Write &write)
    {
        // In order of OID, so that two writers lock rows in the same order.
        std::ranges::sort(routed_);
        for (const auto &[oid, to] : routed_) {
            found_ += to->writer.write(write, to->rows);
            to->rows.clear();
        }
        routed_.clear();
    }

    Destination &destination(ResultRelInfo *table)
    {
        Oid oid = RelationGetRelid(table->ri_RelationDesc);
        auto known = destinations_.find(oid);
        if (known == destinations_.end()) {
            known =
                destinations_.emplace(oid, Destination{{statement_, buffer_, versions_, table}, {}})
                    .first;
            known->second.writer.begin();
        }
        return known->second;
    }

    Statement statement_;
    InsertBuffer buffer_;
    VersionOrder versions_;
    MemoryContext defaults_memory_ = nullptr;
    size_t found_ = 0; // keys, in the current write
    XLogRecPtr wal_handed_over_ = GetXLogInsertRecPtr();
    std::unordered_map<Oid, Destination> destinations_;
    std::vector<std::pair<Oid, Destination *>> routed_; // those that have rows
};

} // namespace
} // namespace direct

const char *why_session_needs_sql(const Target &target)
{
    if (XactReadOnly || IsInParallelMode())
        return "the transaction cannot write";
    if (IsolationUsesXactSnapshot() && !target.key().empty())
        return "the isolation level is above read committed";
    if (ExecutorCheckPerms_hook != nullptr)
        return "a module audits or restricts access to tables";
    // Their planner hooks send rows elsewhere, and nothing on the table itself is sure to tell.
    for (const char *name : {"citus", "timescaledb", "pg_pathman"})
        if (OidIsValid(get_extension_oid(name, true)))
            return "an extension in this database reroutes writes";
    return nullptr;
}

std::unique_ptr<Writer> make_direct_writer(const TablePlan &plan)
{
    return std::make_unique<direct::DirectWriter>(plan);
}

} // namespace datahub::sync
