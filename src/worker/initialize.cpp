// Defines the settings of background syncs, and installs their shared memory, hooks and launcher.
#include "datahub_fdw/catalog/stats.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/worker/hooks.hpp"
#include "datahub_fdw/worker/launcher.hpp"
#include "datahub_fdw/worker/process.hpp"
#include "datahub_fdw/worker/worker.hpp"

namespace datahub::worker {

void initialize()
{
    if (!process_shared_preload_libraries_in_progress)
        return;

    DefineCustomIntVariable(
        "datahub_fdw.max_syncs", "Sets how many syncs can be started in the whole cluster.",
        "A sync counts once for each of its workers.", &shmem::capacity, shmem::capacity, 1,
        100'000, PGC_POSTMASTER, 0, nullptr, nullptr, nullptr);
    // The default is half of the slots that the launcher and one first worker leave.
    max_workers = std::max(0, (max_worker_processes - 2) / 2);
    DefineCustomIntVariable("datahub_fdw.max_workers",
                            "Sets how many extra workers the syncs can use in the whole cluster.",
                            "The first worker of each role in each database does not count.",
                            &max_workers, max_workers, 0, INT_MAX, PGC_SIGHUP, 0, nullptr, nullptr,
                            nullptr);
    DefineCustomIntVariable("datahub_fdw.lock_timeout",
                            "Sets how long a background sync waits for a lock before it lets the "
                            "others take their turn.",
                            nullptr, &lock_timeout, lock_timeout, 1, INT_MAX, PGC_SIGHUP,
                            GUC_UNIT_MS, nullptr, nullptr, nullptr);
    DefineCustomBoolVariable("datahub_fdw.paused", "Pauses all background syncs.",
                             "They stay started, and resume when this is turned off.", &paused,
                             false, PGC_SIGHUP, 0, nullptr, nullptr, nullptr);

    // pg_upgrade copies the data files, and nothing may write to them meanwhile.
    if (IsBinaryUpgrade)
        return;
    shmem::install();
    sync::install_stats(shmem::capacity);
    install_hooks();
    register_launcher();
}

} // namespace datahub::worker
