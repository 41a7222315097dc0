#include "datahub_fdw/worker/survey.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/sync/catalog/registry.hpp"
#include "datahub_fdw/worker/flags.hpp"
#include "datahub_fdw/worker/process.hpp"

namespace datahub::worker {

bool survey()
{
    bool all_can_run = true;
    in_transaction("looking for started syncs", [&] {
        // Or an older reading might be posted after a newer one.
        raise_flag_alone(Flag::Surveying, MyDatabaseId);
        std::vector<Job> jobs;
        for (const sync::StartedSync &started : sync::started_syncs()) {
            const Obstacle obstacle = obstacle_for_owner(started.owner);
            all_can_run &= obstacle == Obstacle::None;
            for (int share = 0; share < started.workers && obstacle == Obstacle::None; share++)
                jobs.push_back({.key = {MyDatabaseId, started.owner, share},
                                .sync = started.id,
                                .shares = started.workers});
        }
        all_can_run &= board::post(MyDatabaseId, jobs);
    });
    return all_can_run;
}

} // namespace datahub::worker

DATAHUB_PROCESS(datahub_scout_main)
{
    using namespace datahub::worker;
    try {
        if (begin_child() && survey())
            board::settle(MyDatabaseId);
    } catch (const datahub::pg::Error &error) {
        // Somebody has our tables locked, and the launcher will send another scout.
        if (error.sqlstate() != ERRCODE_LOCK_NOT_AVAILABLE)
            throw;
    }
}
