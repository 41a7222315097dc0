// The client's one I/O thread, as its callers see it, and the results of the calls that run on it.
//
// The thread starts with the first request. It blocks all signals and never calls PostgreSQL.
// No call of the client blocks, destructors included, so the caller does all the waiting:
//
//     for (;;) {
//         clear_wakeups();
//         if (future.ready()) break;
//         wait until wakeup_fd() is readable, or for an interrupt;
//     }
//
// The client's objects are for use by one thread, and do not survive a fork.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace datahub::client {

// Readable when any Future, ShardFeed or Publisher has news. The same for the process's life.
int wakeup_fd();

// Makes wakeup_fd() unreadable until there is more news. Call it before looking, not after.
void clear_wakeups();

// For process exit. Stops the I/O thread promptly, so that it is out of libcurl and OpenSSL before
// their exit handlers run. Live objects may still be destroyed, but make no more progress.
void shutdown() noexcept;

namespace detail {

// Owns a piece of work on the I/O thread, and cancels it when destroyed.
class Job {
public:
    Job() = default;
    explicit Job(uint64_t id) : id_(id) {}
    Job(Job &&other) noexcept : id_(std::exchange(other.id_, 0)) {}
    Job &operator=(Job other) noexcept
    {
        std::swap(id_, other.id_);
        return *this;
    }
    ~Job();

private:
    uint64_t id_ = 0;
};

template <class T>
struct Outcome {
    std::atomic<bool> ready{false}; // publishes the other members
    std::optional<std::conditional_t<std::is_void_v<T>, bool, T>> value;
    std::exception_ptr error;
};

} // namespace detail

// Destroying or overwriting a Future cancels its call.
template <class T>
class Future {
public:
    Future() = default;
    Future(std::shared_ptr<detail::Outcome<T>> outcome, detail::Job job)
        : outcome_(std::move(outcome)), job_(std::move(job))
    {
    }

    bool valid() const { return outcome_ != nullptr; }
    bool ready() const { return valid() && outcome_->ready.load(std::memory_order_acquire); }

    // Returns the value or throws the call's Error, and leaves the Future invalid. Needs ready().
    T get()
    {
        if (!ready())
            throw std::logic_error("result of a DataHub request taken before it was ready");
        const auto outcome = std::move(outcome_);
        if (outcome->error)
            std::rethrow_exception(outcome->error);
        if constexpr (!std::is_void_v<T>)
            return std::move(*outcome->value);
    }

private:
    std::shared_ptr<detail::Outcome<T>> outcome_;
    detail::Job job_;
};

} // namespace datahub::client
