// A worker: gives each of its jobs one step in turn, and exits when it has none.
#include <list>

#include "datahub_fdw/worker/follower.hpp"
#include "datahub_fdw/worker/process.hpp"
#include "datahub_fdw/worker/survey.hpp"

namespace datahub::worker {
namespace {

using namespace std::chrono_literals;

// For what is not announced, such as a change to a role.
constexpr auto survey_interval = 2s;
// A worker that was set apart gives its slot back once its sync has been quick for this long.
constexpr auto probation = 60s;
// For all its syncs together: after an outage, every one of them has a backlog.
constexpr size_t read_ahead = size_t{128} << 20;

class Worker {
public:
    std::optional<Clock::time_point> take_turn();

private:
    void try_survey();
    void update_followers();

    std::list<Follower> followers_;
    Clock::time_point next_survey_{};
    Clock::time_point last_slow_turn_ = Clock::now();
    std::string survey_error_;
};

std::optional<Clock::time_point> Worker::take_turn()
{
    const Clock::time_point start = Clock::now();
    const Process self = board::read_own_entry();
    if (self.has_news)
        std::ranges::for_each(followers_, &Follower::end_pause);
    if (self.has_news || start >= next_survey_) {
        next_survey_ = start + survey_interval;
        try_survey();
        update_followers();
    }
    if (followers_.empty() || (self.set_apart && start - last_slow_turn_ > probation))
        return std::nullopt;

    Clock::time_point next = next_survey_;
    for (Follower &follower : followers_)
        next = std::min(next, follower.take_turn(read_ahead / followers_.size()));
    if (Clock::now() - start >= slow_transaction)
        last_slow_turn_ = Clock::now();
    return next;
}

// A worker looks for itself, so that a change takes effect even when no slot is free for a scout.
void Worker::try_survey()
{
    try {
        survey();
        survey_error_.clear();
    } catch (pg::Error &error) {
        if (error.sqlstate() != ERRCODE_LOCK_NOT_AVAILABLE &&
            std::exchange(survey_error_, error.message()) != error.message())
            error.prefix("could not look for started syncs").report(LOG);
    }
}

void Worker::update_followers()
{
    std::list<Follower> held;
    for (const Job &job : board::claim_jobs()) {
        const auto known = std::ranges::find_if(
            followers_, [&](const Follower &follower) { return follower.follows(job); });
        if (known != followers_.end())
            held.splice(held.end(), followers_, known);
        else
            held.emplace_back(job);
    }
    followers_.swap(held);
}

} // namespace
} // namespace datahub::worker

DATAHUB_PROCESS(datahub_worker_main)
{
    using namespace datahub::worker;
    if (!begin_child())
        return;
    board::take_over();
    Worker worker;
    run_turns(datahub::pg::WaitEvent::Records, [&] { return worker.take_turn(); });
}
