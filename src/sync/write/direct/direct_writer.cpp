// The Writer that goes straight to the table and index access methods.
#include <map>

#include "datahub_fdw/sync/write/direct/eligibility.hpp"
#include "datahub_fdw/sync/write/direct/table_writer.hpp"

extern "C" {
#include "access/xact.h"
#include "access/xlog.h"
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
    DirectWriter(const Target &target, const WriteShape &shape) : statement_(target, shape)
    {
        pg::call([&] {
            statement_.begin();
            buffer_.begin(statement_.estate());
            defaults_memory_ = AllocSetContextCreate(
                statement_.estate()->es_query_cxt, "datahub_fdw defaults", ALLOCSET_DEFAULT_SIZES);
        });
    }

    void write(Action action, std::span<const Row> rows) override
    {
        pg::call([&] {
            CommandCounterIncrement();
            PushActiveSnapshot(GetTransactionSnapshot());
            statement_.estate()->es_snapshot = GetActiveSnapshot();
            statement_.estate()->es_output_cid = GetCurrentCommandId(true);
            for (size_t done = 0; done < rows.size(); done += rows_at_once)
                write_some(action, rows.subspan(done, std::min(rows_at_once, rows.size() - done)));
            PopActiveSnapshot();
            CommandCounterIncrement();
        });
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

    void write_some(Action action, std::span<const Row> rows)
    {
        if (action != Action::Delete)
            for (const Row &row : rows)
                statement_.fill_defaults(row, defaults_memory_);
        if (statement_.is_partitioned())
            write_partitions(action, rows);
        else
            destination(statement_.root()).writer.write(action, rows);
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
    void write_partitions(Action action, std::span<const Row> rows)
    {
        for (const Row &row : rows) {
            CHECK_FOR_INTERRUPTS();
            if (ResultRelInfo *partition =
                    action == Action::Delete ? statement_.route_key(row) : statement_.route(row))
                destination(partition).rows.push_back(row);
        }
        for (auto &[oid, each] : destinations_) {
            if (!each.rows.empty())
                each.writer.write(action, each.rows);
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
    XLogRecPtr wal_handed_over_ = GetXLogInsertRecPtr();
    // In order of OID, so that two writers lock rows in the same order.
    std::map<Oid, Destination> destinations_;
};

} // namespace
} // namespace direct

std::unique_ptr<Writer> make_direct_writer(const Target &target, const WriteShape &shape)
{
    const char *obstacle = pg::call([&] {
        const char *found = direct::find_obstacle(target, shape);
        if (found != nullptr)
            elog(DEBUG1, "writing to %s through SQL: %s", target.name().c_str(), found);
        else
            elog(DEBUG1, "writing to %s directly", target.name().c_str());
        return found;
    });
    return obstacle == nullptr ? std::make_unique<direct::DirectWriter>(target, shape) : nullptr;
}

} // namespace datahub::sync
