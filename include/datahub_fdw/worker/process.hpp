// What the launcher, scouts and workers have in common: starting, transactions and sleeping.
#pragma once

#include <functional>

#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/worker/shmem.hpp"

struct BackgroundWorkerHandle;

namespace datahub::worker {

// The setting datahub_fdw.lock_timeout, in milliseconds.
inline int lock_timeout = 200;

// A worker whose transaction lasts this long is holding up its other syncs.
inline constexpr std::chrono::seconds slow_transaction{3};

// For _PG_init; it may ereport.
void register_launcher();

// The launcher's hold on a scout or a worker. Letting go does not stop the process.
class Child {
public:
    // False if no slot is free.
    bool start(const WorkerKey &key);
    // Its process ID, which is 0 while it is starting; nothing if it has exited.
    std::optional<int> pid() const;

private:
    struct Free {
        void operator()(BackgroundWorkerHandle *handle) const { pfree(handle); }
    };
    std::unique_ptr<BackgroundWorkerHandle, Free> handle_;
};

void begin_launcher();
// Connects a scout or a worker. Nothing, if the database is reserved and it must exit instead.
std::optional<WorkerKey> begin_child();

// As sync::Transactions::run. pg_stat_activity shows the activity.
void in_transaction(const char *activity, const std::function<void()> &body);

// Calls turn until it returns nothing, and between calls sleeps until the time that it returns, or
// until there is news. A cancel only cuts a turn short.
void run_turns(pg::WaitEvent event, const std::function<std::optional<Clock::time_point>()> &turn);

} // namespace datahub::worker

// Defines the main function of a background process, whose body is C++ behind entry().
#define DATAHUB_PROCESS(name)                                                                      \
    static void name##_body();                                                                     \
    extern "C" PGDLLEXPORT void name(Datum)                                                        \
    {                                                                                              \
        datahub::pg::entry(name##_body);                                                           \
    }                                                                                              \
    static void name##_body()
