// CALL datahub.retry_dead_letters, in the caller's transaction.
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/sync/apply/applier.hpp"
#include "datahub_fdw/sync/catalog/dead_letters.hpp"

extern "C" {
#include "executor/spi.h"
}

namespace datahub::sync {
namespace {

// Some dead letters, as the changes that they were.
struct Mail {
    std::vector<Change> changes;
    std::vector<int64> ids; // by change
    std::vector<client::PagePtr> pages;
};

// Few at a time, since a record can have megabytes.
Mail next_mail(SyncId id, int64 after, const client::Topic &topic,
               const OperationReader &operations)
{
    Mail mail;
    for (const pg::ResultRow &row : pg::query_bookkeeping(
             "SELECT id, ends_pair, shard, sequence, batch_index, system_time, record, raw"
             " FROM datahub.rejected_records WHERE sync_id = $1 AND id > $2"
             " ORDER BY id FETCH FIRST 32 ROWS WITH TIES",
             {id, after})) {
        const client::PagePtr &page = mail.pages.emplace_back(read_letter(
            topic, {row.get<std::string>(6), row.nullable<std::string>(7)}, row.get<int>(2),
            {row.get<int64>(3), row.get<uint32>(4)}, row.get<int64>(5)));
        const Entry entry{page.get(), page->records().data()};
        if (mail.ids.empty() || mail.ids.back() != row.get<int64>(0)) {
            mail.ids.push_back(row.get<int64>(0));
            mail.changes.emplace_back();
        }
        Change &change = mail.changes.back();
        (row.get<bool>(1) ? change.after : change.first) = entry;
    }
    for (Change &change : mail.changes) {
        if (!change.first)
            std::swap(change.first, change.after);
        change.operation = operations.read(*change.first.record);
    }
    return mail;
}

void retry(const Setup &setup, const client::Topic &topic, Totals &totals)
{
    const SyncId id = setup.sync.id;
    Applier applier(setup, topic);
    pg::ScratchMemory memory;
    for (int64 after = 0;; memory.reset()) {
        const pg::UseMemory use(memory.get());
        const Mail mail = next_mail(id, after, topic, applier.operations());
        if (mail.changes.empty())
            return;
        after = mail.ids.back();

        std::vector<bool> failed(mail.changes.size());
        applier.apply(mail.changes, [&](const Failure &failure) {
            const size_t index = &failure.change - mail.changes.data();
            failed[index] = true;
            pg::query_bookkeeping("UPDATE datahub.rejected_records SET sqlstate = $3, message = $4,"
                                  " failed_at = clock_timestamp() WHERE sync_id = $1 AND id = $2",
                                  {id, mail.ids[index],
                                   std::string(unpack_sql_state(failure.error.sqlstate())),
                                   failure.summary()});
            return true;
        });
        for (size_t i = 0; i < mail.changes.size(); i++) {
            (failed[i] ? totals.rejected : totals.records) += mail.changes[i].records();
            if (!failed[i])
                pg::query_bookkeeping(
                    "DELETE FROM datahub.rejected_records WHERE sync_id = $1 AND id = $2",
                    {id, mail.ids[i]});
        }
    }
}

} // namespace

DATAHUB_SQL_FUNCTION(datahub_retry_dead_letters)
{
    // Only the topic knows the types of its fields.
    const Sync sync = require_sync(fcinfo);
    std::optional<client::Client> client;
    client::TopicRef name;
    with_setup(sync, [&](const Setup &setup) {
        client = pg::open_client(setup.source.settings);
        name = setup.source.topic;
    });
    const client::Topic topic = pg::await(client->describe(name));

    const bool whole_transaction =
        fcinfo->context != nullptr && IsA(fcinfo->context, CallContext) &&
        !castNode(CallContext, fcinfo->context)->atomic && !SPI_inside_nonatomic_context();
    if (whole_transaction)
        check_constraints_at_once();
    Totals totals;
    with_setup(lock_for_change(sync), [&](const Setup &setup) { retry(setup, topic, totals); });
    announce_change();
    pg::Error(ERRCODE_SUCCESSFUL_COMPLETION, "dead letters: " + std::to_string(totals.records) +
                                                 " applied, " + std::to_string(totals.rejected) +
                                                 " failed again")
        .report(NOTICE);
    PG_RETURN_VOID();
}

} // namespace datahub::sync
