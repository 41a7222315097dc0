// What a Task can wait for. All of it is for the I/O thread alone.
#pragma once

#include <chrono>
#include <coroutine>
#include <cstddef>
#include <list>
#include <map>
#include <vector>

#include "datahub_fdw/client/io/task.hpp"

namespace datahub::client {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

// Wakes one waiting Task. A notice that finds no waiter is kept for the next wait.
class Signal {
public:
    class Wait;

    // The waiter runs later, from the loop, never inside this call.
    void notify() noexcept;
    Wait wait(Clock::time_point deadline = Clock::time_point::max());

private:
    bool notified_ = false;
    Wait *waiter_ = nullptr;
};

class Signal::Wait {
public:
    Wait(Signal &signal, Clock::time_point deadline) : signal_(signal), deadline_(deadline) {}
    Wait(const Wait &) = delete;
    Wait &operator=(const Wait &) = delete;
    ~Wait() { leave(); }

    bool await_ready() const noexcept { return signal_.notified_; }
    void await_suspend(std::coroutine_handle<> task);
    void await_resume() noexcept;

private:
    friend class Signal;

    void leave() noexcept;

    Signal &signal_;
    Clock::time_point deadline_;
    std::multimap<Clock::time_point, std::coroutine_handle<>>::iterator entry_;
};

// For the loop: resumes Tasks whose wait is over, for about that long, and tells when the next
// one will be.
void resume_due_tasks(Clock::duration time);
Clock::time_point next_deadline();

Task<> sleep_for(Clock::duration time);

// The pause before retry number `attempt`, counted from 0: doubling, capped, and with jitter.
milliseconds backoff(int attempt, milliseconds cap = milliseconds(3000));

// A number below `bound`, for spreading load.
size_t random_below(size_t bound);

// Runs the tasks concurrently. The first failure cancels the rest.
Task<> run_all(std::vector<Task<>> tasks);

// Admits a limited number of Tasks at a time, first come first served.
class Gate {
public:
    // Holds one of the gate's places, or waits for one.
    class Pass {
    public:
        explicit Pass(Gate &gate);
        Pass(const Pass &) = delete;
        Pass &operator=(const Pass &) = delete;
        ~Pass();

        Signal::Wait admission() { return signal_.wait(); }

    private:
        void admit() noexcept;

        Gate &gate_;
        Signal signal_;
        bool admitted_ = false;
    };

    explicit Gate(size_t places) : free_(places) {}

private:
    size_t free_;
    std::list<Pass *> queue_;
};

} // namespace datahub::client
