#include "datahub_fdw/worker/block_reason.hpp"
#include "datahub_fdw/pg/compat.hpp"

extern "C" {
#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "utils/syscache.h"
}

namespace datahub::worker {

BlockReason owner_block_reason(Oid role)
{
    Assert(IsTransactionState());
    return pg::call([&] {
        HeapTuple tuple = SearchSysCache1(AUTHOID, ObjectIdGetDatum(role));
        if (!HeapTupleIsValid(tuple))
            return BlockReason::OwnerGone;
        const bool can_log_in = reinterpret_cast<Form_pg_authid>(GETSTRUCT(tuple))->rolcanlogin;
        ReleaseSysCache(tuple);
        if (!can_log_in)
            return BlockReason::OwnerCannotLogIn;
        return pg::may_connect(MyDatabaseId, role) ? BlockReason::None
                                                   : BlockReason::OwnerCannotConnect;
    });
}

bool clears_by_itself(BlockReason reason)
{
    using enum BlockReason;
    return reason == LauncherExited || reason == DatabaseReserved || reason == WorkerExited;
}

pg::Error explain(BlockReason reason)
{
    auto error = [](const char *message, const char *hint) {
        return pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message).hint(hint);
    };
    const char *const see_log = "It will be started again. The server log says why it exited.";

    using enum BlockReason;
    switch (reason) {
    case NotPreloaded:
        return error("background syncs need datahub_fdw to be preloaded",
                     "Add datahub_fdw to shared_preload_libraries, and restart the server. "
                     "datahub.sync works without that.");
    case LauncherNeverStarted:
        return error("the datahub_fdw launcher has not started",
                     "If this lasts, no background worker slot is free: raise "
                     "max_worker_processes and restart the server.");
    case LauncherExited:
        return error("the datahub_fdw launcher has exited", see_log);
    case TooManySyncs:
        return error("too many syncs are started",
                     "Stop another sync, or raise datahub_fdw.max_syncs and restart the server.");
    case OwnerGone:
        return error("the owner of the sync no longer exists",
                     "Hand the sync to another role with datahub.set_sync_owner.");
    case OwnerCannotLogIn:
        return error("the owner of the sync is not permitted to log in",
                     "A background worker connects as the owner. Give the role LOGIN, which needs "
                     "no password, or hand the sync to another with datahub.set_sync_owner.");
    case OwnerCannotConnect:
        return error("the owner of the sync is not permitted to connect to the database",
                     "A background worker connects as the owner. Grant the role CONNECT, or hand "
                     "the sync to another with datahub.set_sync_owner.");
    case DatabaseClosed:
        return error("the database is not accepting connections",
                     "From another database, its owner can set ALLOW_CONNECTIONS to true with "
                     "ALTER DATABASE.");
    case DatabaseReserved:
        return error("another command needs the database to itself",
                     "The sync resumes when that command's transaction ends.");
    case NoFreeSlot:
        return error("no background worker slot is free",
                     "Raise max_worker_processes and restart the server, or use fewer workers: "
                     "the syncs of one role in one database share theirs.");
    case WorkerExited:
        return error("the background worker has exited", see_log);
    case None:
        break;
    }
    return {ERRCODE_INTERNAL_ERROR, "a sync is blocked for no reason"};
}

} // namespace datahub::worker
