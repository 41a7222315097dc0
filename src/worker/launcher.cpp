// The launcher: sends a scout to each database that may have news, and a worker to each job.
#include <map>

#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/worker/flags.hpp"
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
// Well above the longest pause, so that only a process that ran for a while starts afresh.
constexpr auto backoff_memory = 30s;

// Whether each database accepts connections.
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

// A process that is started again and again, with pauses if that happens often.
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
    bool changed = false; // since the last scout set out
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
    void start_worker(const WorkerKey &key, Supervisor &supervisor);
    bool holds_up_others(const ProcessEntry &worker) const;

    shmem::Overview overview_;
    std::map<Oid, Database> databases_;
    std::map<WorkerKey, Supervisor> workers_;
    bool scout_is_running_ = false;
};

Clock::time_point Launcher::take_turn()
{
    update_databases();
    start_scout();
    start_workers();
    const bool watching =
        !overview_.jobs.empty() || std::ranges::any_of(databases_, [](const auto &database) {
            return database.second.needs_scout();
        });
    return Clock::now() + (watching ? watch_interval : idle_interval);
}

void Launcher::update_databases()
{
    // First, because it can be cancelled, and the news in an overview is given only once.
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

    // Somebody may be waiting for a change to take effect. After that, the longest unvisited.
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
    shmem::set_scouts_lack_slot(reason == BlockReason::NoFreeSlot);
}

void Launcher::start_workers()
{
    std::map<WorkerKey, Supervisor> wanted;
    for (const JobEntry &job : overview_.jobs)
        if (databases_.contains(job.key.database) && !wanted.contains(job.key))
            wanted[job.key] = std::move(workers_[job.key]);
    workers_ = std::move(wanted);
    for (auto &[key, supervisor] : workers_)
        start_worker(key, supervisor);
}

void Launcher::start_worker(const WorkerKey &key, Supervisor &supervisor)
{
    const std::optional<int> pid = supervisor.child.pid();
    if (pid &&
        (*pid == 0 || std::ranges::count(overview_.processes, *pid, &ProcessEntry::pid) == 0))
        return; // on its way in or out
    const bool served = std::ranges::any_of(overview_.processes, [&](const ProcessEntry &worker) {
        return worker.key == key && !worker.dedicated && !holds_up_others(worker);
    });
    const bool wanted = std::ranges::any_of(overview_.jobs, [&](const JobEntry &job) {
        const auto holder = std::ranges::find(overview_.processes, job.pid, &ProcessEntry::pid);
        return job.key == key && (job.pid == 0 || !holder->dedicated);
    });
    if (served || !wanted)
        return;

    const BlockReason reason =
        databases_.at(key.database).open ? supervisor.start(key) : BlockReason::DatabaseClosed;
    // The last reason stands until a worker is up. The slot that a scout has is about to be free.
    if (reason != BlockReason::None && (reason != BlockReason::NoFreeSlot || !scout_is_running_))
        shmem::delay_jobs(key, reason);
}

bool Launcher::holds_up_others(const ProcessEntry &worker) const
{
    if (worker.busy_with == 0 || Clock::now() - worker.busy_since < slow_transaction)
        return false;
    // Slow syncs must not take the slots of other roles, or those of parallel queries.
    if (std::ranges::count(overview_.processes, true, &ProcessEntry::dedicated) >=
        max_worker_processes / 4)
        return false;
    return std::ranges::any_of(overview_.jobs, [&](const JobEntry &job) {
        return job.key == worker.key && job.sync != worker.busy_with &&
               (job.pid == 0 || job.pid == worker.pid);
    });
}

} // namespace
} // namespace datahub::worker

DATAHUB_PROCESS(datahub_launcher_main)
{
    using namespace datahub::worker;
    begin_launcher();
    Launcher launcher;
    run_turns(datahub::pg::WaitEvent::Launcher, [&] { return launcher.take_turn(); });
}
