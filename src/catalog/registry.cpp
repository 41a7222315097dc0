#include "datahub_fdw/catalog/registry.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/source/source.hpp"

extern "C" {
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "storage/lmgr.h"
}

namespace datahub::sync {
namespace {

std::vector<SyncId> being_applied;

std::string describe_pair(const std::string &source, Oid target)
{
    return fmt::format("sync of {} into {}", source, pg::qualified_name(target));
}

bool may_manage(const Sync &sync)
{
    return pg::call([&] { return has_privs_of_role(GetUserId(), sync.owner); });
}

// `source` is InvalidOid for those whose source is gone.
std::vector<Sync> find_syncs(Oid source, Oid target)
{
    std::vector<Sync> syncs;
    for (const auto &row : pg::query_bookkeeping("SELECT id FROM datahub.resolved_syncs WHERE"
                                                 " target = $2 AND COALESCE(source, 0) = $1"
                                                 " ORDER BY id",
                                                 {source, target}))
        if (auto sync = load_sync(row.get<SyncId>(0)))
            syncs.push_back(std::move(*sync));
    return syncs;
}

pg::Error no_such_sync(const std::string &source, Oid target)
{
    return pg::Error(ERRCODE_UNDEFINED_OBJECT,
                     fmt::format("there is no {}", describe_pair(source, target)))
        .hint("datahub.sync_status lists the syncs.");
}

// An object lock needs a catalog. Extensions have no subobjects, so these locks meet no others.
void lock_object(Oid object, uint16 kind, LOCKMODE mode)
{
    pg::call([&] { LockDatabaseObject(ExtensionRelationId, object, kind, mode); });
}

struct TopicName {
    explicit TopicName(const Source &source)
        : endpoint(client::to_lower(client::normalize_endpoint(source.settings.endpoint))),
          project(client::to_lower(source.topic.project)),
          topic(client::to_lower(source.topic.topic)), server(source.server)
    {
    }

    std::string endpoint, project, topic;
    Oid server; // whose endpoint may have changed since another sync stored it
};

void refuse_second_sync(const Sync &sync, const TopicName &name)
{
    const auto others = pg::query_bookkeeping(
        "SELECT id FROM datahub.syncs s WHERE id <> $2 AND (project, topic) = ($4, $5)"
        " AND target IN (SELECT $1 UNION SELECT relid FROM pg_partition_ancestors($1)"
        "                UNION SELECT relid FROM pg_partition_tree($1))"
        " AND (endpoint = $3 OR EXISTS (SELECT FROM pg_foreign_table"
        "                               WHERE ftrelid = s.source AND ftserver = $6))",
        {sync.target, sync.id, name.endpoint, name.project, name.topic, name.server});
    for (const auto &row : others)
        if (const auto other = load_sync(row.get<SyncId>(0)))
            throw pg::Error(ERRCODE_DUPLICATE_OBJECT,
                            fmt::format("topic {} is already synced into {}",
                                        topic_label({name.project, name.topic}),
                                        pg::qualified_name(other->target)))
                .detail(fmt::format(
                    "A second sync would apply every record twice. The first has the source {}.",
                    other->source_name))
                .hint(fmt::format("Use that one. Or, as its owner or the target's, drop it with "
                                  "its positions and dead letters: CALL datahub.drop_sync({})",
                                  call_arguments(*other)));
}

} // namespace

std::optional<Sync> load_sync(SyncId id)
{
    const auto rows = pg::query_bookkeeping(
        "SELECT COALESCE(r.source, 0), COALESCE(r.source::regclass::text,"
        "           format('%I.%I', s.source_schema, s.source_name)),"
        "       r.target, COALESCE(r.owner, 0), s.timezone, s.project, s.topic, s.topic_created,"
        "       s.resets, COALESCE(t.started, false), r.target::regclass::text"
        " FROM datahub.syncs s JOIN datahub.resolved_syncs r USING (id)"
        " LEFT JOIN datahub.sync_states t ON t.sync_id = s.id WHERE s.id = $1",
        {id});
    if (rows.empty())
        return std::nullopt;
    const pg::ResultRow &row = rows.front();
    return Sync{.id = id,
                .source = row.get<Oid>(0),
                .source_name = row.get<std::string>(1),
                .target = row.get<Oid>(2),
                .target_name = row.get<std::string>(10),
                .owner = row.get<Oid>(3),
                .timezone = row.get<std::string>(4),
                .project = row.get<std::string>(5),
                .topic = row.get<std::string>(6),
                .topic_created = row.nullable<int64>(7),
                .resets = row.get<int32>(8),
                .started = row.get<bool>(9)};
}

void check_may_manage(const Sync &sync)
{
    if (may_manage(sync))
        return;
    auto owner = [&] { return GetUserNameFromId(sync.owner, false); };
    throw pg::Error(
        ERRCODE_INSUFFICIENT_PRIVILEGE,
        fmt::format("permission denied for the {}", describe_pair(sync.source_name, sync.target)))
        .detail(sync.owner == InvalidOid
                    ? "Its owner no longer exists."
                    : fmt::format("It belongs to role {}.", pg::quoted(pg::call(owner))))
        .hint("Its owner or a superuser can hand it over with datahub.set_sync_owner.");
}

std::optional<Sync> find_sync(Oid source, Oid target)
{
    std::vector<Sync> syncs = find_syncs(source, target);
    if (syncs.empty() || source == InvalidOid)
        return std::nullopt;
    check_may_manage(syncs.front());
    return syncs.front();
}

void adopt_source(Oid source, Oid target)
{
    const std::string name = pg::qualified_name(source);
    for (Sync &sync : find_syncs(InvalidOid, target)) {
        if (sync.source_name == name && may_manage(sync)) {
            sync.source = source;
            return remember_source(sync);
        }
    }
}

Oid relation_argument(FunctionCallInfo fcinfo, int index)
{
    return DatumGetObjectId(pg::required_argument(fcinfo, index, index == 0 ? "source" : "target"));
}

Sync require_sync(Oid source, Oid target)
{
    adopt_source(source, target);
    if (auto sync = find_sync(source, target))
        return *sync;
    throw no_such_sync(pg::qualified_name(source), target);
}

void refuse_second_sync(const Sync &sync, const Source &source)
{
    refuse_second_sync(sync, TopicName(source));
}

Sync store_sync(const Sync &sync)
{
    const Oid source = sync.source;
    const Oid target = sync.target;
    lock_feeds_of(target);
    if (auto other = find_sync(source, target))
        return *other;

    const TopicName name(load_source(source, GetUserId()));
    refuse_second_sync(sync, name);
    pg::query_bookkeeping(
        "INSERT INTO datahub.syncs (source, source_schema, source_name, target, owner, timezone,"
        "                           endpoint, project, topic, source_owner)"
        " SELECT c.oid, n.nspname, c.relname, $2, $3, $4, $5, $6, $7, c.relowner"
        " FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = $1"
        " ON CONFLICT DO NOTHING",
        {source, target, sync.owner, sync.timezone, name.endpoint, name.project, name.topic});
    return require_sync(source, target);
}

Sync require_sync(FunctionCallInfo fcinfo)
{
    return require_sync(relation_argument(fcinfo, 0), relation_argument(fcinfo, 1));
}

std::vector<Sync> require_syncs(FunctionCallInfo fcinfo)
{
    if (!PG_ARGISNULL(0))
        return {require_sync(fcinfo)};
    const Oid target = relation_argument(fcinfo, 1);
    std::vector<Sync> syncs = find_syncs(InvalidOid, target);
    std::erase_if(syncs, [](const Sync &sync) { return !may_manage(sync); });
    if (syncs.empty())
        throw no_such_sync("a dropped source", target);
    return syncs;
}

Applying::Applying(SyncId id)
{
    being_applied.push_back(id);
}

Applying::~Applying()
{
    being_applied.pop_back();
}

void lock_feeds_of(Oid target)
{
    lock_object(target, 2, ExclusiveLock);
}

void lock_sync(SyncId id, LOCKMODE mode)
{
    if (std::ranges::count(being_applied, id) > 0)
        throw pg::Error(ERRCODE_OBJECT_IN_USE,
                        "cannot run or change a sync while it applies a batch in this session")
            .hint("Call it from outside the target's triggers and the sync's expressions.");
    lock_object(id, 1, mode);
}

Sync lock_for_change(const Sync &sync)
{
    lock_sync(sync.id, ExclusiveLock);
    const std::optional<Sync> now = load_sync(sync.id);
    if (!now)
        throw no_such_sync(sync.source_name, sync.target);
    check_may_manage(*now);
    return *now;
}

std::vector<Sync> lock_for_drop(FunctionCallInfo fcinfo)
{
    const Oid target = relation_argument(fcinfo, 1);
    std::vector<Sync> syncs;
    if (pg::call([&] { return pg::owns_relation(target, GetUserId()); }))
        syncs = find_syncs(PG_ARGISNULL(0) ? InvalidOid : PG_GETARG_OID(0), target);
    for (const Sync &sync : syncs)
        lock_sync(sync.id, ExclusiveLock);
    if (syncs.empty())
        for (const Sync &sync : require_syncs(fcinfo))
            syncs.push_back(lock_for_change(sync));
    return syncs;
}

void bind_topic(const Sync &sync, const Source &source, int64 topic_created)
{
    const TopicName name(source);
    lock_feeds_of(sync.target);
    refuse_second_sync(sync, name);
    const auto updated = pg::query_bookkeeping(
        "UPDATE datahub.syncs SET endpoint = $3, project = $4, topic = $5, topic_created = $6,"
        "                         resets = resets + 1"
        " WHERE id = $1 AND resets = $2 RETURNING id",
        {sync.id, sync.resets, name.endpoint, name.project, name.topic, topic_created});
    if (updated.empty())
        throw pg::Error(ERRCODE_T_R_SERIALIZATION_FAILURE,
                        "another session has set the sync's positions")
            .hint("Try again.");
}

Sync set_target(Sync sync, const Source &source, Oid target)
{
    sync.target = target;
    lock_feeds_of(target);
    refuse_second_sync(sync, source);
    pg::query_bookkeeping("UPDATE datahub.syncs SET target = $2 WHERE id = $1", {sync.id, target});
    announce_change();
    return load_sync(sync.id).value();
}

void remember_source(const Sync &sync)
{
    pg::query_bookkeeping(
        "UPDATE datahub.syncs s SET source = c.oid, source_schema = n.nspname,"
        "                           source_name = c.relname, source_owner = c.relowner"
        " FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
        " WHERE s.id = $1 AND c.oid = $2"
        " AND (s.source::oid, s.source_schema, s.source_name, s.source_owner::oid)"
        " <> (c.oid, n.nspname, c.relname, c.relowner)",
        {sync.id, sync.source});
}

std::string call_arguments(const Sync &sync)
{
    return fmt::format("{}, {}",
                       sync.source != InvalidOid ? pg::sql_literal(sync.source_name) : "NULL",
                       pg::sql_literal(sync.target_name));
}

// Whether a sync is started, and its last error: the table datahub.sync_states.

namespace {

void add_state_row(SyncId id)
{
    pg::query_bookkeeping("INSERT INTO datahub.sync_states (sync_id)"
                          " SELECT id FROM datahub.syncs WHERE id = $1 ON CONFLICT DO NOTHING",
                          {id});
}

} // namespace

void set_started(SyncId id, bool started)
{
    add_state_row(id);
    pg::query_bookkeeping("UPDATE datahub.sync_states SET started = $2 WHERE sync_id = $1",
                          {id, started});
    announce_change();
}

void note_error(SyncId id, const std::optional<pg::Error> &error)
{
    if (!error) {
        pg::query_bookkeeping("UPDATE datahub.sync_states"
                              " SET last_error = NULL, last_sqlstate = NULL, last_error_at = NULL"
                              " WHERE sync_id = $1 AND last_error IS NOT NULL",
                              {id});
        return;
    }
    add_state_row(id);
    pg::query_bookkeeping(
        "UPDATE datahub.sync_states"
        " SET last_error = $2, last_sqlstate = $3, last_error_at = clock_timestamp()"
        " WHERE sync_id = $1",
        {id, error->full_text(), unpack_sql_state(error->sqlstate())});
}

std::vector<StartedSync> started_syncs()
{
    std::vector<StartedSync> syncs;
    if (pg::call([] { return get_extension_oid("datahub_fdw", true); }) == InvalidOid)
        return syncs;
    for (const auto &row : pg::query_bookkeeping(
             "SELECT s.id, COALESCE(s.owner, 0), LEAST(COALESCE(p.value, '1')::integer,"
             "    (SELECT GREATEST(count(*), 1)::integer FROM datahub.positions"
             "     WHERE sync_id = s.id AND NOT finished))"
             " FROM datahub.resolved_syncs s JOIN datahub.sync_states t ON t.sync_id = s.id"
             " LEFT JOIN datahub.resolved_properties p ON p.sync_id = s.id AND p.key = 'workers'"
             " WHERE t.started ORDER BY s.id"))
        syncs.push_back({row.get<SyncId>(0), row.get<Oid>(1), row.get<int>(2)});
    return syncs;
}

void announce_change()
{
    if (syncs_changed_hook != nullptr)
        syncs_changed_hook();
}

} // namespace datahub::sync
