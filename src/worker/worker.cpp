// A worker gives each of its jobs one step in turn, and exits when it has none.
#include <list>

#include "datahub_fdw/worker/discovery.hpp"
#include "datahub_fdw/worker/process.hpp"
#include "datahub_fdw/worker/sync_job.hpp"

namespace datahub::worker {
namespace {

using namespace std::chrono_literals;

// Regular discovery finds the changes that are not announced, such as those to a role.
constexpr auto discovery_interval = 2s;
// A dedicated worker gives its slot back once its sync has been quick for this long.
constexpr auto dedicated_timeout = 60s;
// All the worker's syncs share this, since after an outage every one of them has a backlog.
constexpr size_t read_ahead = size_t{128} << 20;

class Worker {
public:
    std::optional<Clock::time_point> take_turn();

private:
    void try_discovery();
    void update_jobs();

    std::list<SyncJob> jobs_;
    Clock::time_point next_discovery_{};
    Clock::time_point last_slow_turn_ = Clock::now();
    std::string discovery_error_;
};

std::optional<Clock::time_point> Worker::take_turn()
{
    if (paused)
        return std::nullopt;
    const Clock::time_point start = Clock::now();
    const ProcessEntry self = shmem::read_own_entry();
    if (self.notified)
        std::ranges::for_each(jobs_, &SyncJob::end_pause);
    if (self.notified || start >= next_discovery_) {
        next_discovery_ = start + discovery_interval;
        try_discovery();
        update_jobs();
    }
    if (jobs_.empty() || (self.dedicated && start - last_slow_turn_ > dedicated_timeout))
        return std::nullopt;

    Clock::time_point next = next_discovery_;
    for (SyncJob &job : jobs_) {
        const bool had_seen_shards = job.has_seen_shards();
        next = std::min(next, job.take_turn(read_ahead / jobs_.size()));
        // The number of shards limits the sync's workers, and may have become known only now.
        if (job.has_seen_shards() && !had_seen_shards)
            next = next_discovery_ = start;
    }
    if (Clock::now() - start >= slow_transaction)
        last_slow_turn_ = Clock::now();
    return next;
}

// A worker discovers syncs too, so that changes take effect even with no slot free for a scout.
void Worker::try_discovery()
{
    try {
        discover_syncs();
        discovery_error_.clear();
    } catch (pg::Error &error) {
        if (error.sqlstate() != ERRCODE_LOCK_NOT_AVAILABLE &&
            std::exchange(discovery_error_, error.message()) != error.message())
            error.prefix("could not look for started syncs").report(LOG);
    }
}

void Worker::update_jobs()
{
    std::list<SyncJob> held;
    for (const JobEntry &job : shmem::claim_jobs()) {
        const auto known = std::ranges::find_if(
            jobs_, [&](const SyncJob &sync_job) { return sync_job.matches(job); });
        if (known != jobs_.end())
            held.splice(held.end(), jobs_, known);
        else
            held.emplace_back(job);
    }
    jobs_.swap(held);
}

} // namespace
} // namespace datahub::worker

DATAHUB_PROCESS(datahub_worker_main)
{
    using namespace datahub::worker;
    if (!begin_child())
        return;
    shmem::take_over();
    Worker worker;
    run_turns(datahub::pg::WaitEvent::Records, [&] { return worker.take_turn(); });
}
