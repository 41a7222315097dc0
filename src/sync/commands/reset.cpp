#include "datahub_fdw/sync/commands/reset.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/sync/catalog/dead_letters.hpp"
#include "datahub_fdw/sync/catalog/known_fields.hpp"
#include "datahub_fdw/sync/catalog/offsets.hpp"
#include "datahub_fdw/sync/catalog/privileges.hpp"
#include "datahub_fdw/sync/catalog/skips.hpp"
#include "datahub_fdw/sync/catalog/source_tables.hpp"
#include "datahub_fdw/sync/catalog/stored_properties.hpp"
#include "datahub_fdw/sync/catalog/sync_config.hpp"
#include "datahub_fdw/sync/catalog/warnings.hpp"
#include "datahub_fdw/sync/commands/create_sync.hpp"
#include "datahub_fdw/sync/plan/column_matching.hpp"
#include "datahub_fdw/sync/plan/target.hpp"
#include "datahub_fdw/sync/run/initial_load.hpp"
#include "datahub_fdw/sync/run/start.hpp"

extern "C" {
#include "storage/lmgr.h"
#include "utils/timestamp.h"
}

namespace datahub::sync {
namespace {

// `start_at` is evaluated in the sync's time zone.
void reset_sync(Sync sync, const std::function<StartAt()> &start_at)
{
    require_stopped(sync);
    StartAt start;
    Source source{};
    bool appends = false;
    const Properties properties = load_properties(sync);
    as_sync(sync, properties, [&] {
        start = with_subscription(start_at(), sync, properties);
        require_privilege(sync.source, ACL_SELECT);
        pg::call([&] { LockRelationOid(sync.source, AccessShareLock); });
        source = load_source(sync.source, sync.owner);
        appends = appends_to_rows(sync, properties);
    });

    const client::Client client = pg::open_client(source.settings);
    const client::TopicSurvey survey = pg::await(client.survey(source.topic));
    StartSearch search(client, source.topic, survey, start);
    while (!search.ready())
        pg::wait_for_news();

    bool needs_load = false;
    as_sync(sync, properties, [&] { needs_load = needs_initial_load(sync, properties, search); });

    sync = lock_for_change(sync);
    const bool same_topic = sync.topic_created == survey.topic.create_time;
    begin_reset(sync, source, survey.topic.create_time);
    delete_positions(sync.id);
    delete_skips(sync.id);
    if (start.kind == StartAt::Kind::Subscription)
        forget_offset_sessions(sync.id);
    for (const ShardPosition &position : search.take_positions(StartSearch::Expired::ArePassed))
        reset_shard(sync.id, position, same_topic);

    if (needs_load)
        warn_of_initial_load(sync);
    else if (search.misses_history())
        pg::Error(ERRCODE_WARNING, "part of the topic's history has expired")
            .detail("The sync will start at the oldest records that are retained.")
            .hint("Rows that have not changed since then must be loaded some other way.")
            .report(WARNING);
    if (appends && start.kind != StartAt::Kind::Latest)
        warn_of_appending_again(sync);
}

} // namespace

void require_stopped(const Sync &sync)
{
    if (sync.started)
        throw pg::Error(ERRCODE_OBJECT_IN_USE, "cannot reset a sync that is started")
            .hint(fmt::format("Stop it first: CALL datahub.stop_sync({})", call_arguments(sync)));
}

void begin_reset(const Sync &sync, const Source &source, int64 topic_created)
{
    require_stopped(sync);
    bind_topic(sync, source, topic_created);
    if (sync.topic_created != topic_created) {
        forget_known_fields(sync.id);
        delete_positions(sync.id);
        delete_skips(sync.id);
    }
    forget_applied_changes(sync.id);
    drop_watches(sync.id);
    note_error(sync.id, std::nullopt);
    clear_warnings(sync.id);
}

void reset_shard(SyncId id, const ShardPosition &position, bool same_topic)
{
    pg::query_bookkeeping(
        "WITH skips AS (DELETE FROM datahub.skips WHERE (sync_id, shard) = ($1, $2))"
        " DELETE FROM datahub.positions WHERE (sync_id, shard) = ($1, $2)",
        {id, position.shard});
    add_position(id, position);
    // These records will be read again, and a retry would apply them a second time.
    if (same_topic && !position.finished)
        pg::query_bookkeeping("DELETE FROM datahub.rejected_records WHERE sync_id = $1"
                              " AND shard = $2 AND (sequence, batch_index) >= ($3, $4)",
                              {id, position.shard, position.next.sequence,
                               static_cast<int32>(position.next.batch_index)});
}

bool appends_to_rows(const Sync &sync, const Properties &properties)
{
    return Target(sync.target, key_choice(properties)).key().empty() &&
           has_visible_rows(sync, properties);
}

void warn_of_appending_again(const Sync &sync)
{
    pg::Error(ERRCODE_WARNING,
              fmt::format("{} has rows and no primary key", pg::qualified_name(sync.target)))
        .detail("Records that are read again will be appended again.")
        .hint("To avoid duplicates, delete the rows of those records before the next sync.")
        .report(WARNING);
}

void pin_latest(const Sync &sync)
{
    if (sync.topic_created || sync.started)
        return;
    if (parse_start_at(load_properties(sync).start_at).kind == StartAt::Kind::Latest)
        reset_sync(sync, [] { return StartAt{StartAt::Kind::Latest}; });
}

DATAHUB_SQL_FUNCTION(datahub_reset_sync)
{
    const std::string text = pg::datum_string(pg::required_argument(fcinfo, 2, "start_at"));
    reset_sync(find_or_create_sync(fcinfo), [&] { return parse_start_at(text); });
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_reset_sync_to_time)
{
    const TimestampTz time = DatumGetTimestampTz(pg::required_argument(fcinfo, 2, "start_at"));
    reset_sync(find_or_create_sync(fcinfo), [&] { return start_at_time(time); });
    PG_RETURN_VOID();
}

} // namespace datahub::sync
