// Coroutines for the I/O thread, so that retrying and seeking read as straight-line code.
//
// A Task starts when it is awaited. Destroying it cancels it wherever it waits. It may take
// references to what its awaiting caller owns.
//
// GCC 12 miscompiles co_await inside ?: and destroys aggregate temporaries in a co_await
// expression twice: give such values a name first.
#pragma once

#include <chrono>
#include <coroutine>
#include <cstddef>
#include <exception>
#include <list>
#include <map>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

namespace datahub::client {

namespace detail {

template <class T>
struct TaskResult {
    std::optional<T> value;
    void return_value(T result) { value.emplace(std::move(result)); }
    T take() { return std::move(*value); }
};

template <>
struct TaskResult<void> {
    void return_void() {}
    void take() {}
};

} // namespace detail

template <class T = void>
class [[nodiscard]] Task {
public:
    struct promise_type : detail::TaskResult<T> {
        std::coroutine_handle<> caller = std::noop_coroutine();
        std::exception_ptr error;

        struct ResumeCaller : std::suspend_always {
            std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) noexcept
            {
                return self.promise().caller;
            }
        };

        Task get_return_object() { return Task(Handle::from_promise(*this)); }
        std::suspend_always initial_suspend() noexcept { return {}; }
        ResumeCaller final_suspend() noexcept { return {}; }
        void unhandled_exception() noexcept { error = std::current_exception(); }
    };

    Task(Task &&other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
    Task &operator=(Task &&) = delete;
    ~Task()
    {
        if (handle_)
            handle_.destroy();
    }

    // Runs it up to its first wait, with nobody awaiting it.
    void start() { handle_.resume(); }

    bool await_ready() const noexcept { return false; }
    std::coroutine_handle<> await_suspend(std::coroutine_handle<> caller) noexcept
    {
        handle_.promise().caller = caller;
        return handle_;
    }
    T await_resume()
    {
        if (handle_.promise().error)
            std::rethrow_exception(handle_.promise().error);
        return handle_.promise().take();
    }

private:
    using Handle = std::coroutine_handle<promise_type>;

    explicit Task(Handle handle) : handle_(handle) {}

    Handle handle_;
};

// What a Task can wait for. All of it is for the I/O thread alone.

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
