#include "datahub_fdw/sync/run/runner.hpp"
#include "datahub_fdw/sync/run/pass_startup.hpp"

namespace datahub::sync {
namespace {

using namespace std::chrono_literals;
using Clock = Streaming::Clock;

// So that two runners of one sync, or a topic in flux, cannot make us spin.
constexpr auto pause_between_passes = 20ms;
// Replies wake the caller. This only lets it report progress meanwhile.
constexpr auto longest_wait = 1s;

} // namespace

class Runner::State {
public:
    State(SyncId id, Goal goal, Share share, Transactions &transactions)
        : run(id, goal, share, transactions)
    {
    }

    Step step()
    {
        run.verdict = Run::Verdict::GoOn;
        std::optional<Clock::time_point> idle_until;
        try {
            idle_until = advance();
        } catch (...) {
            end_pass();
            run.healthy = false;
            throw pg::current_error();
        }
        if (!run.goes_on())
            end_pass();
        if (run.verdict == Run::Verdict::Quit)
            return {Step::Outcome::Done};
        if (!idle_until)
            return {Step::Outcome::Worked};
        return {Step::Outcome::Waiting, std::max(0ms, std::chrono::ceil<std::chrono::milliseconds>(
                                                          *idle_until - Clock::now()))};
    }

    int64 backlog() { return streaming_ ? streaming_->backlog() : 0; }
    bool throttled() const { return streaming_ && streaming_->throttled(); }

    Run run;

private:
    std::optional<Clock::time_point> advance()
    {
        if (streaming_)
            return streaming_->step();
        if (opening_ && !opening_->ready())
            return Clock::now() + longest_wait;
        if (opening_)
            streaming_ = std::exchange(opening_, nullptr)->complete();
        else if (Clock::now() < next_pass_)
            return next_pass_;
        else
            run.transact([&](const Sync &sync) { open(sync); });
        return std::nullopt;
    }

    void open(const Sync &sync)
    {
        with_setup(sync,
                   [&](const Setup &setup) { opening_ = std::make_unique<Opening>(run, setup); });
    }

    void end_pass()
    {
        opening_.reset();
        streaming_.reset();
        next_pass_ = Clock::now() + pause_between_passes;
    }

    std::unique_ptr<Opening> opening_;
    std::unique_ptr<Streaming> streaming_;
    Clock::time_point next_pass_;
};

Runner::Runner(SyncId id, Goal goal, Share share, Transactions &transactions)
    : state_(std::make_unique<State>(id, goal, share, transactions))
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
