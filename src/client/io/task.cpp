#include "datahub_fdw/client/io/task.hpp"

#include <algorithm>
#include <random>

namespace datahub::client {

namespace {

// Every suspended Task, by when it is to resume. Never destroyed, like the loop.
auto &schedule()
{
    static auto *const tasks = new std::multimap<Clock::time_point, std::coroutine_handle<>>;
    return *tasks;
}

struct Group {
    size_t running = 0;
    std::exception_ptr error;
    Signal changed;
};

Task<> run_member(Task<> task, Group &group)
{
    try {
        co_await task;
    } catch (...) {
        if (!group.error)
            group.error = std::current_exception();
    }
    --group.running;
    group.changed.notify();
}

} // namespace

void Signal::notify() noexcept
{
    notified_ = true;
    if (waiter_ == nullptr)
        return;
    // Moving the node allocates nothing.
    auto node = schedule().extract(waiter_->entry_);
    node.key() = Clock::now();
    waiter_->entry_ = schedule().insert(std::move(node));
}

Signal::Wait Signal::wait(Clock::time_point deadline)
{
    return {*this, deadline};
}

void Signal::Wait::await_suspend(std::coroutine_handle<> task)
{
    entry_ = schedule().emplace(deadline_, task);
    signal_.waiter_ = this;
}

void Signal::Wait::await_resume() noexcept
{
    leave();
    signal_.notified_ = false;
}

void Signal::Wait::leave() noexcept
{
    if (signal_.waiter_ != this)
        return;
    schedule().erase(entry_);
    signal_.waiter_ = nullptr;
}

void resume_due_tasks(Clock::duration time)
{
    for (auto now = Clock::now(), end = now + time; now < end && next_deadline() <= now;
         now = Clock::now()) {
        const std::coroutine_handle<> task = schedule().begin()->second;
        task.resume();
    }
}

Clock::time_point next_deadline()
{
    return schedule().empty() ? Clock::time_point::max() : schedule().begin()->first;
}

Task<> sleep_for(Clock::duration time)
{
    Signal never;
    co_await never.wait(Clock::now() + time);
}

size_t random_below(size_t bound)
{
    static std::minstd_rand generator(std::random_device{}());
    return generator() % bound;
}

milliseconds backoff(int attempt, milliseconds cap)
{
    // With the default cap, eight retries span about seven seconds.
    constexpr milliseconds first{50};
    const milliseconds half = std::min(cap, first * (1 << std::min(attempt, 16))) / 2;
    return half + milliseconds(random_below(half.count() + 1));
}

Task<> run_all(std::vector<Task<>> tasks)
{
    Group group;
    group.running = tasks.size();
    std::vector<Task<>> members;
    members.reserve(tasks.size());
    for (Task<> &task : tasks)
        members.emplace_back(run_member(std::move(task), group)).start();
    while (group.running > 0 && !group.error)
        co_await group.changed.wait();
    if (group.error)
        std::rethrow_exception(group.error);
}

Gate::Pass::Pass(Gate &gate) : gate_(gate)
{
    if (gate_.free_ == 0) {
        gate_.queue_.push_back(this);
        return;
    }
    --gate_.free_;
    admit();
}

Gate::Pass::~Pass()
{
    if (!admitted_) {
        gate_.queue_.remove(this);
    } else if (gate_.queue_.empty()) {
        ++gate_.free_;
    } else {
        gate_.queue_.front()->admit();
        gate_.queue_.pop_front();
    }
}

void Gate::Pass::admit() noexcept
{
    admitted_ = true;
    signal_.notify();
}

} // namespace datahub::client
