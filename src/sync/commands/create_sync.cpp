#include "datahub_fdw/sync/commands/create_sync.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/source/source.hpp"
#include "datahub_fdw/sync/catalog/privileges.hpp"
#include "datahub_fdw/sync/plan/target.hpp"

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

} // namespace datahub::sync
