// datahub.start_sync and datahub.stop_sync.
#include "datahub_fdw/sync/commands/create_sync.hpp"
#include "datahub_fdw/sync/commands/reset.hpp"
#include "datahub_fdw/sync/commands/validate.hpp"
#include "datahub_fdw/worker/process.hpp"

extern "C" {
#include "miscadmin.h"
}

using namespace datahub;

DATAHUB_SQL_FUNCTION(datahub_start_sync)
{
    pg::call([] { PreventCommandIfReadOnly("datahub.start_sync"); });
    if (!worker::shmem::exists())
        throw explain(worker::BlockReason::NotPreloaded);
    const sync::Sync sync = sync::lock_for_change(sync::find_or_create_sync(fcinfo));
    const worker::BlockReason reason = worker::owner_block_reason(sync.owner);
    if (reason == worker::BlockReason::OwnerGone)
        throw explain(reason);
    sync::validate(sync);
    sync::pin_latest(sync);
    sync::set_started(sync.id, true);
    if (reason != worker::BlockReason::None)
        explain(reason).prefix("the sync is blocked").report(WARNING);
    if (worker::paused)
        pg::Error(ERRCODE_WARNING, "the sync will not run while datahub_fdw.paused is on")
            .hint("To resume all started syncs, a superuser turns the setting off and reloads the "
                  "configuration.")
            .report(WARNING);
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_stop_sync)
{
    pg::call([] { PreventCommandIfReadOnly("datahub.stop_sync"); });
    for (const sync::Sync &sync : sync::require_syncs(fcinfo))
        sync::set_started(sync::lock_for_change(sync).id, false);
    PG_RETURN_VOID();
}
