#include <map>

#include "datahub_fdw/sync/write/direct/direct_writer.hpp"
#include "datahub_fdw/sync/write/direct/table_writer.hpp"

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

class DirectWriter final : public Writer {
public:
    explicit DirectWriter(const TablePlan &plan) : statement_(plan)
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
        pg::call([&] {
            CommandCounterIncrement();
            PushActiveSnapshot(GetTransactionSnapshot());
            statement_.estate()->es_snapshot = GetActiveSnapshot();
            statement_.estate()->es_output_cid = GetCurrentCommandId(true);
            for (size_t done = 0; done < rows.size(); done += rows_at_once)
                write_some(write, rows.subspan(done, std::min(rows_at_once, rows.size() - done)));
            PopActiveSnapshot();
            CommandCounterIncrement();
        });
        return found_;
    }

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

    void write_some(const Write &write, std::span<const Row> rows)
    {
        if (write.kind != Write::Kind::Delete)
            statement_.fill_defaults(write, rows, defaults_memory_);
        if (statement_.is_partitioned())
            write_partitions(write, rows);
        else
            found_ += destination(statement_.root()).writer.write(write, rows);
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

    // No constraint spans partitions, so only the order within each can show.
    void write_partitions(const Write &write, std::span<const Row> rows)
    {
        const bool may_insert =
            write.kind == Write::Kind::Insert || write.kind == Write::Kind::Upsert;
        for (const Row &row : rows) {
            CHECK_FOR_INTERRUPTS();
            if (ResultRelInfo *partition =
                    may_insert ? statement_.route(row) : statement_.route_key(row))
                destination(partition).rows.push_back(row);
        }
        for (auto &[oid, each] : destinations_) {
            if (!each.rows.empty())
                found_ += each.writer.write(write, each.rows);
            each.rows.clear();
        }
    }

    Destination &destination(ResultRelInfo *table)
    {
        Oid oid = RelationGetRelid(table->ri_RelationDesc);
        auto known = destinations_.find(oid);
        if (known == destinations_.end()) {
            known = destinations_.emplace(oid, Destination{{statement_, buffer_, table}, {}}).first;
            known->second.writer.begin();
        }
        return known->second;
    }

    Statement statement_;
    InsertBuffer buffer_;
    MemoryContext defaults_memory_ = nullptr;
    size_t found_ = 0; // keys, in the current write
    XLogRecPtr wal_handed_over_ = GetXLogInsertRecPtr();
    // In order of OID, so that two writers lock rows in the same order.
    std::map<Oid, Destination> destinations_;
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
