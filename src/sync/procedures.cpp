// The procedures that manage a sync without running it.
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/sync/new_fields.hpp"
#include "datahub_fdw/sync/setup.hpp"
#include "datahub_fdw/sync/start.hpp"

extern "C" {
#include "storage/lmgr.h"
#include "utils/timestamp.h"
}

namespace datahub::sync {
namespace {

void require_stopped(const Sync &sync)
{
    if (sync.started)
        throw pg::Error(ERRCODE_OBJECT_IN_USE, "cannot reset a sync that is started")
            .hint("First CALL datahub.stop_sync(" + call_arguments(sync) + ")");
}

// As far as the sync's owner can tell.
bool appends_to_rows(const Sync &sync)
{
    const Target target(sync.target);
    return target.key().empty() &&
           pg::call([&] { return pg_class_aclcheck(sync.target, GetUserId(), ACL_SELECT); }) ==
               ACLCHECK_OK &&
           pg::execute("SELECT FROM " + target.name() + " LIMIT 1") > 0;
}

// `start_at` is evaluated in the sync's time zone.
void reset_sync(FunctionCallInfo fcinfo, const std::function<StartAt()> &start_at)
{
    Sync sync = find_or_create_sync(fcinfo);
    require_stopped(sync);
    StartAt start;
    fdw::Source source{};
    bool has_rows = false;
    as_sync(sync, load_properties(sync), [&] {
        start = start_at();
        require_some_privilege(sync.source, ACL_SELECT, "SELECT");
        pg::call([&] { LockRelationOid(sync.source, AccessShareLock); });
        source = fdw::load_source(sync.source, sync.owner);
        has_rows = appends_to_rows(sync);
    });

    const client::Client client = pg::open_client(source.settings);
    const client::TopicSurvey survey = pg::await(client.survey(source.topic));
    StartSearch search(client, source.topic, survey, start);
    while (!search.ready())
        pg::wait_for_news();

    sync = lock_for_change(sync);
    require_stopped(sync);
    if (sync.topic_created != survey.topic.create_time)
        forget_known_fields(sync.id);
    bind_topic(sync, source, survey.topic.create_time);
    delete_positions(sync.id);
    pg::query_bookkeeping("DELETE FROM datahub.skips WHERE sync_id = $1", {sync.id});
    for (const ShardPosition &position : search.take_positions(StartSearch::Expired::ArePassed))
        add_position(sync.id, position);
    note_error(sync.id, std::nullopt);

    if (search.misses_history())
        pg::Error(ERRCODE_WARNING, "part of the topic's history has expired")
            .detail("The sync will start at the oldest records that are retained.")
            .hint("Rows that have not changed since then must be loaded some other way.")
            .report(WARNING);
    if (has_rows && start.kind != StartAt::Kind::Latest)
        pg::Error(ERRCODE_WARNING, pg::qualified_name(sync.target) + " has rows and no primary key")
            .detail("Records that are read again will be appended again.")
            .hint("TRUNCATE it, or delete those rows, before the next sync.")
            .report(WARNING);
}

} // namespace

DATAHUB_SQL_FUNCTION(datahub_reset_sync)
{
    const std::string text = pg::datum_string(pg::required_argument(fcinfo, 2, "start_at"));
    reset_sync(fcinfo, [&] { return parse_start_at(text); });
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_reset_sync_to_time)
{
    const TimestampTz time = DatumGetTimestampTz(pg::required_argument(fcinfo, 2, "start_at"));
    reset_sync(fcinfo, [&] { return start_at_time(time); });
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_drop_sync)
{
    for (const Sync &sync : require_syncs(fcinfo))
        pg::query_bookkeeping("SELECT datahub.forget_syncs(ARRAY[$1])", {lock_for_change(sync).id});
    announce_change();
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_purge_dead_letters)
{
    for (const Sync &sync : require_syncs(fcinfo))
        pg::query_bookkeeping("DELETE FROM datahub.rejected_records WHERE sync_id = $1", {sync.id});
    announce_change();
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_skip_record)
{
    const int32 shard = DatumGetInt32(pg::required_argument(fcinfo, 2, "shard"));
    const int64 sequence = DatumGetInt64(pg::required_argument(fcinfo, 3, "sequence"));
    const int32 batch_index = DatumGetInt32(pg::required_argument(fcinfo, 4, "batch_index"));
    if (shard < 0 || sequence < 0 || batch_index < 0)
        throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE,
                        "shard, sequence and batch_index must not be negative")
            .hint("The error that stopped the sync gives the whole call.");

    const Sync sync = lock_for_change(find_or_create_sync(fcinfo));
    const Positions positions = load_positions(sync.id);
    const auto position = positions.find(shard);
    if (position != positions.end() &&
        (position->second.finished ||
         client::Position{sequence, static_cast<uint32>(batch_index)} < position->second.next))
        throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE, "the sync is already past sequence " +
                                                             std::to_string(sequence) +
                                                             " of shard " + std::to_string(shard))
            .hint("datahub.shard_status shows where it stands.");
    pg::query_bookkeeping(
        "INSERT INTO datahub.skips VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        {sync.id, shard, sequence, batch_index});
    announce_change();
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_set_sync_owner)
{
    const Oid owner = DatumGetObjectId(pg::required_argument(fcinfo, 2, "new_owner"));
    const Sync sync = lock_for_change(require_sync(fcinfo));
    const std::string name = pg::call([&] { return GetUserNameFromId(owner, false); });
    if (!pg::call([&] { return pg::can_become(GetUserId(), owner); }))
        throw pg::Error(ERRCODE_INSUFFICIENT_PRIVILEGE,
                        "must be member of role " + pg::quoted(name))
            .hint("A sync runs with its owner's rights, so it can only go to a role whose rights "
                  "you have.");
    pg::query_bookkeeping("UPDATE datahub.syncs SET owner = $2 WHERE id = $1", {sync.id, owner});
    announce_change();
    PG_RETURN_VOID();
}

} // namespace datahub::sync
