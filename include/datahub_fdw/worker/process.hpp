// What the launcher, scouts and workers have in common: starting, transactions and sleeping.
#pragma once

#include <functional>

#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/worker/shmem.hpp"

struct BackgroundWorkerHandle;

namespace datahub::worker {

// Advisory locks on a database, out of reach of SQL. We use them as flags that PostgreSQL lowers
// for us however a transaction ends, and keeps for a prepared one across restarts.
enum class Flag {
    Reserved,     // a command needs the database to itself, so our processes must stay out
    SyncsChanged, // the transaction has changed the database's syncs
    Discovering,
};

// A flag stays raised until the transaction ends. The second function waits for other holders.
void raise_flag(Flag flag, Oid database);
void raise_flag_alone(Flag flag, Oid database);

// Tells whether another transaction holds the flag. The caller need not be connected.
bool is_raised(Flag flag, Oid database);

// The setting datahub_fdw.lock_timeout, in milliseconds.
inline int lock_timeout = 200;
// The setting datahub_fdw.paused. Workers exit and none starts, but their jobs stay listed.
inline bool paused = false;

// A worker whose transaction lasts this long is holding up its other syncs.
inline constexpr std::chrono::seconds slow_transaction{3};

// _PG_init calls this, and it may ereport.
void register_launcher();

// The launcher's handle for a scout or a worker. Destroying it does not stop the process.
class Child {
public:
    // Returns false if no slot is free.
    bool start(const WorkerKey &key);
    // Returns the process ID, 0 while the process starts, or nothing once it has exited.
    std::optional<int> pid() const;

private:
    struct Free {
        void operator()(BackgroundWorkerHandle *handle) const { pfree(handle); }
    };
    std::unique_ptr<BackgroundWorkerHandle, Free> handle_;
};

void begin_launcher();
// Connects a scout or a worker. Returns nothing if the database is reserved and it must exit.
std::optional<WorkerKey> begin_child();

// This works like sync::Transactions::run, and shows the activity in pg_stat_activity.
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
