#include "datahub_fdw/sync/run/runner.hpp"
#include "datahub_fdw/pg/error_state.hpp"
#include "datahub_fdw/sync/run/offset_copier.hpp"
#include "datahub_fdw/sync/run/pass_startup.hpp"

namespace datahub::sync {
namespace {

using namespace std::chrono_literals;
using Clock = PassLoop::Clock;

// So that two runners of one sync, or a topic in flux, cannot make us spin.
constexpr auto pause_between_passes = 20ms;
// Replies wake the caller. This only lets it report progress meanwhile.
constexpr auto longest_wait = 1s;

} // namespace

class Runner::State {
public:
    State(SyncId id, Goal goal, ShardSubset shards, Transactions &transactions)
        : run(id, goal == Goal::Follow, shards, transactions)
    {
    }

    Step step()
    {
        run.verdict = Run::Verdict::GoOn;
        std::optional<Clock::time_point> idle_until;
        run.stats.begin_step();
        try {
            copier_.step();
            if (run.goes_on())
                idle_until = advance();
        } catch (...) {
            end_pass();
            run.forget_plans();
            run.healthy = false;
            run.stats.end_step(run.totals, false);
            const pg::Error error = pg::current_error();
            copy_offsets_after(error);
            throw pg::Error(error);
        }
        if (!run.goes_on())
            end_pass();
        run.stats.end_step(run.totals, idle_until && (startup_ || backlog() > 0));
        if (run.verdict == Run::Verdict::Quit && !run.follows)
            copier_.finish();
        if (run.verdict == Run::Verdict::Quit)
            return {Step::Outcome::Done};
        if (!idle_until)
            return {Step::Outcome::Worked};
        return {Step::Outcome::Waiting, std::max(0ms, std::chrono::ceil<std::chrono::milliseconds>(
                                                          *idle_until - Clock::now()))};
    }

    int64 backlog() { return loop_ ? loop_->backlog() : 0; }
    bool throttled() const { return loop_ && loop_->throttled(); }

    Run run;

private:
    std::optional<Clock::time_point> advance()
    {
        if (loop_)
            return loop_->step();
        if (startup_ && !startup_->ready())
            return Clock::now() + longest_wait;
        if (startup_)
            loop_ = std::exchange(startup_, nullptr)->complete();
        else if (Clock::now() < next_pass_)
            return next_pass_;
        else
            run.transact([&](const Sync &sync) { open(sync); });
        return std::nullopt;
    }

    void open(const Sync &sync)
    {
        with_config(sync, [&](const SyncConfig &config) {
            startup_ = std::make_unique<PassStartup>(run, config);
            copier_.configure(config);
        });
    }

    // A call that fails has still committed the batches before. Its own error matters most.
    void copy_offsets_after(const pg::Error &error)
    {
        const bool will_retry =
            run.follows || ERRCODE_TO_CATEGORY(error.sqlstate()) == ERRCODE_TRANSACTION_ROLLBACK;
        if (will_retry || error.sqlstate() == ERRCODE_QUERY_CANCELED || pg::rollback_is_required())
            return;
        try {
            copier_.finish();
        } catch (const pg::Error &second) {
            if (second.sqlstate() == ERRCODE_QUERY_CANCELED)
                throw;
            second.report(LOG);
        }
    }

    void end_pass()
    {
        startup_.reset();
        loop_.reset();
        next_pass_ = Clock::now() + pause_between_passes;
    }

    OffsetCopier copier_{run};
    std::unique_ptr<PassStartup> startup_;
    std::unique_ptr<PassLoop> loop_;
    Clock::time_point next_pass_;
};

Runner::Runner(SyncId id, Goal goal, ShardSubset shards, Transactions &transactions)
    : state_(std::make_unique<State>(id, goal, shards, transactions))
{
}

Runner::~Runner() = default;

Runner::Step Runner::step()
{
    return state_->step();
}

void Runner::limit_read_ahead(size_t bytes)
{
    state_->run.most_read_ahead = bytes;
}

const Totals &Runner::totals() const
{
    return state_->run.totals;
}

int64 Runner::backlog() const
{
    return state_->backlog();
}

bool Runner::healthy() const
{
    return state_->run.healthy;
}

bool Runner::throttled() const
{
    return state_->throttled();
}

std::optional<TimestampTz> Runner::checked_at() const
{
    return state_->run.checked_at;
}

} // namespace datahub::sync
