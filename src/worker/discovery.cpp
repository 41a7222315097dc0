#include "datahub_fdw/worker/discovery.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/sync/catalog/registry.hpp"
#include "datahub_fdw/worker/flags.hpp"
#include "datahub_fdw/worker/process.hpp"

namespace datahub::worker {

bool discover_syncs()
{
    bool all_can_run = true;
    in_transaction("looking for started syncs", [&] {
        // Without this lock, an older list of jobs could overwrite a newer one.
        raise_flag_alone(Flag::Discovering, MyDatabaseId);
        std::vector<JobEntry> jobs;
        for (const sync::StartedSync &started : sync::started_syncs()) {
            const BlockReason reason = owner_block_reason(started.owner);
            all_can_run &= reason == BlockReason::None;
            const int wanted = std::min(started.workers - 1, max_workers) + 1;
            for (int number = 0; number < wanted && reason == BlockReason::None; number++)
                jobs.push_back({.key = {MyDatabaseId, started.owner, number}, .sync = started.id});
        }
        all_can_run &= shmem::set_jobs(MyDatabaseId, jobs);
    });
    return all_can_run;
}

} // namespace datahub::worker

DATAHUB_PROCESS(datahub_scout_main)
{
    using namespace datahub::worker;
    try {
        if (begin_child() && discover_syncs())
            shmem::mark_up_to_date(MyDatabaseId);
    } catch (const datahub::pg::Error &error) {
        switch (error.sqlstate()) {
        case ERRCODE_LOCK_NOT_AVAILABLE:
            // Somebody has our tables locked, and the launcher will send another scout.
            break;
        case ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE:
            // The extension awaits its update, whose commit will call for another scout.
            error.report(WARNING);
            shmem::mark_up_to_date(MyDatabaseId);
            break;
        default:
            throw;
        }
    }
}
