// CALL datahub.retry_dead_letters, in the caller's transaction.
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/sync/apply/applier.hpp"
#include "datahub_fdw/sync/catalog/dead_letters.hpp"
#include "datahub_fdw/sync/plan/plan_checks.hpp"

extern "C" {
#include "executor/spi.h"
}

namespace datahub::sync {
namespace {

// Some dead letters, as the changes that they were.
struct RetryBatch {
    RetryBatch(const std::vector<DeadLetter> &letters, Decoder &decoder)
    {
        auto decode = [&](const client::PagePtr &record) {
            return Entry{&pages.emplace_back(record, decoder)};
        };
        for (const DeadLetter &letter : letters) {
            Change &change = changes.emplace_back(Change{decode(letter.records.front())});
            if (letter.records.size() > 1)
                change.after = decode(letter.records.back());
        }
    }

    std::deque<DecodedPage> pages;
    std::vector<Change> changes;
};

Totals retry(const SyncConfig &config, const client::Topic &topic)
{
    const SyncId id = config.sync.id;
    PlanCache plans(config);
    const std::unique_ptr<Decoder> decoder =
        open_decoder(config, plans.lock_and_check().get(), topic);
    Router router(plans, topic);
    router.retries = true;
    Pace pace(false);
    Applier applier(router, pace);
    Totals totals;
    pg::ScratchMemory memory;
    for (int64 after = 0;; memory.reset()) {
        const pg::UseMemory use(memory.get());
        const std::vector<DeadLetter> letters = load_dead_letters(id, after, topic);
        if (letters.empty())
            return totals;
        after = letters.back().id;

        const RetryBatch batch(letters, *decoder);
        std::vector<bool> failed(letters.size());
        applier.apply(batch.changes, [&](const Failure &failure) {
            const size_t index = &failure.change - batch.changes.data();
            update_dead_letter(id, letters[index].id, failure.error.sqlstate(), failure.summary());
            return failed[index] = true;
        });
        for (size_t i = 0; i < letters.size(); i++) {
            (failed[i] ? totals.rejected : totals.records) += batch.changes[i].records();
            if (!failed[i])
                delete_dead_letter(id, letters[i].id);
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
    with_config(sync, [&](const SyncConfig &config) {
        client = pg::open_client(config.source.settings);
        name = config.source.topic;
    });
    const client::Topic topic = pg::await(client->describe(name));

    const bool whole_transaction =
        fcinfo->context != nullptr && IsA(fcinfo->context, CallContext) &&
        !castNode(CallContext, fcinfo->context)->atomic && !SPI_inside_nonatomic_context();
    if (whole_transaction)
        check_constraints_at_once();
    Totals totals;
    with_config(lock_for_change(sync),
                [&](const SyncConfig &config) { totals = retry(config, topic); });
    announce_change();
    pg::Error(
        ERRCODE_SUCCESSFUL_COMPLETION,
        fmt::format("dead letters: {} applied, {} failed again", totals.records, totals.rejected))
        .report(NOTICE);
    PG_RETURN_VOID();
}

} // namespace datahub::sync
