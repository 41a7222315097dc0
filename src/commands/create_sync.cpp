// Finds or creates a sync, and has the procedures that manage one without running it.
#include "datahub_fdw/commands/create_sync.hpp"
#include "datahub_fdw/catalog/dead_letters.hpp"
#include "datahub_fdw/catalog/positions.hpp"
#include "datahub_fdw/catalog/problems.hpp"
#include "datahub_fdw/catalog/registry.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/source/source.hpp"
#include "datahub_fdw/target/rights.hpp"
#include "datahub_fdw/target/target.hpp"

extern "C" {
#include "storage/lmgr.h"
}

namespace datahub::sync {

Sync preview_sync(Oid source, Oid target)
{
    if (auto sync = find_sync(source, target))
        return *sync;
    // A role that could never run the sync must not take the pair, nor any lock.
    require_privilege(source, ACL_SELECT);
    require_privilege(target, ACL_INSERT);
    pg::call([&] { LockRelationOid(source, AccessShareLock); });
    load_source_definition(source);

    Sync sync{};
    sync.source = source;
    sync.source_name = pg::qualified_name(source);
    sync.target = target;
    sync.target_name = Target(target).name();
    sync.owner = GetUserId();
    sync.timezone = pg::call([] { return GetConfigOption("timezone", false, false); });
    return sync;
}

Sync find_or_create_sync(Oid source, Oid target)
{
    adopt_source(source, target);
    const Sync sync = preview_sync(source, target);
    return sync.id != 0 ? sync : store_sync(sync);
}

Sync find_or_create_sync(FunctionCallInfo fcinfo)
{
    return find_or_create_sync(relation_argument(fcinfo, 0), relation_argument(fcinfo, 1));
}

DATAHUB_SQL_FUNCTION(datahub_drop_sync)
{
    for (const Sync &sync : lock_for_drop(fcinfo))
        pg::query_bookkeeping("SELECT datahub.forget_syncs(ARRAY[$1])", {sync.id});
    announce_change();
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_purge_dead_letters)
{
    for (const Sync &sync : require_syncs(fcinfo))
        delete_dead_letters(sync.id);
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
        throw pg::Error(
            ERRCODE_INVALID_PARAMETER_VALUE,
            fmt::format("the sync is already past sequence {} of shard {}", sequence, shard))
            .hint("datahub.shard_status shows where it stands.");
    if (position == positions.end() && !positions.empty())
        report_problem(sync.id, Problem::UnknownShard,
                       finding(fmt::format("the sync knows of no shard {}", shard))
                           .hint("The record will be skipped if that shard appears."));
    add_skip(sync.id, {shard, {sequence, static_cast<uint32>(batch_index)}});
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
                        fmt::format("must be member of role {}", pg::quoted(name)))
            .hint("A sync runs with its owner's rights, so it can only go to a role whose rights "
                  "you have.");
    pg::query_bookkeeping("UPDATE datahub.syncs SET owner = $2 WHERE id = $1", {sync.id, owner});
    announce_change();
    PG_RETURN_VOID();
}

} // namespace datahub::sync
