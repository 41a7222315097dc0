// The launcher starts a scout for each database whose syncs may have changed, and the workers.
//
// Each role gets a first worker in each database. The extra workers that syncs ask for are granted
// by number, so that every role has its second before any has a third, until there are
// datahub_fdw.max_workers of them or no slot is free. A sync's shards are divided among the workers
// that it was granted. For example, if max_workers is 3 and two roles each ask for four workers,
// one role reads its shards with three and the other with two. When a scout or a first worker finds
// no free slot, an extra worker is terminated and its shards go to the others.
#include <map>

#include "datahub_fdw/catalog/registry.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/worker/launcher.hpp"
#include "datahub_fdw/worker/process.hpp"

extern "C" {
#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
}

namespace datahub::worker {
namespace {

using namespace std::chrono_literals;

// Nothing wakes us when a slot is freed, a reservation ends or a worker gets stuck.
constexpr auto watch_interval = 500ms;
constexpr auto idle_interval = 60s;
// Scouts go one at a time to spare slots, but one that is stuck must not stop the others.
constexpr auto scout_timeout = 2s;
// This exceeds the longest pause, so that only a process that ran for a while resets its backoff.
constexpr auto backoff_memory = 30s;
// A terminated worker has this long to free its slot before another is terminated.
constexpr auto eviction_interval = 1s;
// No extra worker starts for this long after a shortage, so that it cannot take the freed slot.
constexpr auto shortage_memory = 5s;

// Returns every database, and whether it accepts connections.
std::map<Oid, bool> list_databases()
{
    std::map<Oid, bool> databases;
    in_transaction("listing databases", [&] {
        pg::call([&] {
            Relation catalog = table_open(DatabaseRelationId, AccessShareLock);
            TableScanDesc scan = table_beginscan_catalog(catalog, 0, nullptr);
            while (HeapTuple tuple = heap_getnext(scan, ForwardScanDirection)) {
                const auto *row = reinterpret_cast<Form_pg_database>(GETSTRUCT(tuple));
                // A limit below -1 marks what an interrupted DROP DATABASE has left.
                databases[row->oid] = row->datallowconn && row->datconnlimit >= -1;
            }
            table_endscan(scan);
            table_close(catalog, AccessShareLock);
        });
    });
    return databases;
}

// Restarts one process, with growing pauses if it keeps exiting.
struct Supervisor {
    Child child;
    Backoff backoff;
    Clock::time_point started_at{}, not_before{};

    BlockReason start(const WorkerKey &key)
    {
        const Clock::time_point now = Clock::now();
        if (is_raised(Flag::Reserved, key.database))
            return BlockReason::DatabaseReserved;
        if (now < not_before)
            return BlockReason::WorkerExited;
        if (!child.start(key))
            return BlockReason::NoFreeSlot;
        if (now - std::exchange(started_at, now) > backoff_memory)
            backoff = {};
        not_before = now + backoff.next();
        return BlockReason::None;
    }
};

struct Database {
    bool open = false;
    bool changed = false; // since the last scout was started
    bool up_to_date = false;
    Supervisor scout;

    bool needs_scout() const { return open && (changed || !up_to_date); }
};

class Launcher {
public:
    Clock::time_point take_turn();

private:
    void update_databases();
    void start_scout();
    void start_workers();
    bool start_worker(const WorkerKey &key, Supervisor &supervisor);
    bool holds_up_others(const ProcessEntry &worker) const;
    bool is_in_transit(const Child &child) const;
    int count_extras() const;
    bool make_room();

    shmem::Overview overview_;
    std::map<Oid, Database> databases_;
    std::map<WorkerKey, Supervisor> workers_;
    bool scout_is_running_ = false;
    int extras_ = 0;
    Clock::time_point next_eviction_{}, shortage_until_{};
};

Clock::time_point Launcher::take_turn()
{
    update_databases();
    start_scout();
    if (!paused)
        start_workers();
    const bool watching =
        !overview_.jobs.empty() || std::ranges::any_of(databases_, [](const auto &database) {
            return database.second.needs_scout();
        });
    return Clock::now() + (watching ? watch_interval : idle_interval);
}

void Launcher::update_databases()
{
    // This can be cancelled, so it precedes take_overview(), which reports each change only once.
    const std::map<Oid, bool> existing = list_databases();
    std::erase_if(databases_, [&](const auto &known) { return !existing.contains(known.first); });
    overview_ = shmem::take_overview();

    auto among = [](const std::vector<Oid> &oids, Oid oid) {
        return std::ranges::count(oids, oid);
    };
    for (const auto &[oid, open] : existing) {
        Database &database = databases_[oid];
        database.open = open;
        database.up_to_date |= among(overview_.up_to_date, oid) > 0;
        database.changed |= among(overview_.changed, oid) > 0 || overview_.any_may_have_changed;
    }
    for (const JobEntry &job : overview_.jobs)
        if (!existing.contains(job.key.database))
            shmem::set_jobs(job.key.database, {});
}

void Launcher::start_scout()
{
    std::vector<std::pair<Oid, Database *>> waiting;
    scout_is_running_ = false;
    for (auto &[oid, database] : databases_) {
        if (database.scout.child.pid())
            scout_is_running_ |= Clock::now() - database.scout.started_at < scout_timeout;
        else if (database.needs_scout())
            waiting.emplace_back(oid, &database);
    }
    if (scout_is_running_)
        return;

    // Changed databases go first, since a user may be waiting. Then the least recently visited do.
    std::ranges::sort(waiting, {}, [](const auto &each) {
        return std::pair(!each.second->changed, each.second->scout.started_at);
    });
    BlockReason reason = BlockReason::None;
    for (const auto &[oid, database] : waiting) {
        if (database->changed)
            database->scout = {};
        reason = database->scout.start({.database = oid});
        scout_is_running_ = reason == BlockReason::None;
        if (scout_is_running_)
            database->changed = database->up_to_date = false;
        if (scout_is_running_ || reason == BlockReason::NoFreeSlot)
            break;
    }
    shmem::set_scouts_lack_slot(reason == BlockReason::NoFreeSlot && !make_room());
}

void Launcher::start_workers()
{
    std::map<WorkerKey, Supervisor> wanted;
    for (const JobEntry &job : overview_.jobs)
        if (databases_.contains(job.key.database) && !wanted.contains(job.key))
            wanted[job.key] = std::move(workers_[job.key]);
    workers_ = std::move(wanted);
    extras_ = count_extras();

    std::vector<WorkerKey> keys;
    for (const auto &[key, supervisor] : workers_)
        keys.push_back(key);
    std::ranges::stable_sort(keys, {}, &WorkerKey::number);
    auto quota =
        max_workers - std::ranges::count(overview_.processes, true, &ProcessEntry::dedicated);
    std::set<WorkerKey> granted;
    for (const WorkerKey &key : keys) {
        // Shards are assigned by number, so a role's numbers must have no holes.
        const bool is_next =
            key.number == 1 || granted.contains({key.database, key.role, key.number - 1});
        if (key.number == 0) {
            start_worker(key, workers_[key]);
        } else if (is_next && quota > 0) {
            if (start_worker(key, workers_[key]))
                granted.insert(key);
            // A worker that waits for room takes its place now, so that a later one has to exit.
            quota -= granted.contains(key) || extras_ >= max_workers;
        }
    }
    shmem::grant_workers(granted);
}

// Starts a worker if the key's jobs need one. Returns false if they have none for lack of room.
bool Launcher::start_worker(const WorkerKey &key, Supervisor &supervisor)
{
    const auto current = std::ranges::find_if(overview_.processes, [&](const ProcessEntry &worker) {
        return worker.key == key && !worker.dedicated;
    });
    const bool running = current != overview_.processes.end();
    const bool needed = running ? holds_up_others(*current)
                                : std::ranges::any_of(overview_.jobs, [&](const JobEntry &job) {
                                      return job.key == key && job.pid == 0;
                                  });
    if (!needed || is_in_transit(supervisor.child))
        return true;
    const bool extra = running || key.number > 0;
    if (extra && (extras_ >= max_workers || Clock::now() < shortage_until_))
        return running;

    const BlockReason reason =
        databases_.at(key.database).open ? supervisor.start(key) : BlockReason::DatabaseClosed;
    if (reason == BlockReason::None) {
        extras_ += extra;
        return true;
    }
    // A scout's slot is about to be free, and so is the one that make_room() finds.
    const bool no_slot = reason == BlockReason::NoFreeSlot;
    if (!no_slot || !(extra || scout_is_running_ || make_room()))
        shmem::delay_jobs(key, reason);
    return running || !no_slot;
}

bool Launcher::holds_up_others(const ProcessEntry &worker) const
{
    if (worker.busy_with == 0 || Clock::now() - worker.busy_since < slow_transaction)
        return false;
    return std::ranges::any_of(overview_.jobs, [&](const JobEntry &job) {
        return job.key == worker.key && job.granted() && job.sync != worker.busy_with &&
               (job.pid == 0 || job.pid == worker.pid);
    });
}

// A process that is starting or exiting has a slot, but no entry in shared memory.
bool Launcher::is_in_transit(const Child &child) const
{
    const std::optional<int> pid = child.pid();
    return pid &&
           (*pid == 0 || std::ranges::count(overview_.processes, *pid, &ProcessEntry::pid) == 0);
}

// Counts the workers other than one first worker for each role, and all that are in transit.
int Launcher::count_extras() const
{
    int count = 0;
    std::set<WorkerKey> firsts;
    for (const ProcessEntry &process : overview_.processes)
        if (OidIsValid(process.key.role))
            count += process.extra() || !firsts.insert(process.key).second;
    for (const auto &[key, supervisor] : workers_)
        count += is_in_transit(supervisor.child);
    return count;
}

// Takes a slot from an extra worker. Returns false if no slot will come free that way.
bool Launcher::make_room()
{
    const Clock::time_point now = Clock::now();
    shortage_until_ = now + shortage_memory;
    if (now >= next_eviction_ && shmem::terminate_extra_worker())
        next_eviction_ = now + eviction_interval;
    return now < next_eviction_;
}

} // namespace

bool discover_syncs()
{
    bool all_can_run = true;
    in_transaction("looking for started syncs", [&] {
        // Without this lock, an older list of jobs could overwrite a newer one.
        raise_flag_alone(Flag::Discovering, MyDatabaseId);
        std::vector<JobEntry> jobs;
        for (const sync::StartedSync &started : sync::started_syncs()) {
            const BlockReason reason = owner_block_reason(started.owner);
            all_can_run &= reason == BlockReason::None;
            const int wanted = std::min(started.workers - 1, max_workers) + 1;
            for (int number = 0; number < wanted && reason == BlockReason::None; number++)
                jobs.push_back({.key = {MyDatabaseId, started.owner, number}, .sync = started.id});
        }
        all_can_run &= shmem::set_jobs(MyDatabaseId, jobs);
    });
    return all_can_run;
}

} // namespace datahub::worker

DATAHUB_PROCESS(datahub_launcher_main)
{
    using namespace datahub::worker;
    begin_launcher();
    Launcher launcher;
    run_turns(datahub::pg::WaitEvent::Launcher, [&] { return launcher.take_turn(); });
}

DATAHUB_PROCESS(datahub_scout_main)
{
    using namespace datahub::worker;
    try {
        if (begin_child() && discover_syncs())
            shmem::mark_up_to_date(MyDatabaseId);
    } catch (const datahub::pg::Error &error) {
        switch (error.sqlstate()) {
        case ERRCODE_LOCK_NOT_AVAILABLE:
            // Somebody has our tables locked, and the launcher will send another scout.
            break;
        case ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE:
            // The extension awaits its update, whose commit will call for another scout.
            error.report(WARNING);
            shmem::mark_up_to_date(MyDatabaseId);
            break;
        default:
            throw;
        }
    }
}
