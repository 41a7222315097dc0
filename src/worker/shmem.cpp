#include <csignal>
#include <map>

#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/worker/shmem.hpp"

extern "C" {
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
}

namespace datahub::worker::shmem {
namespace {

constexpr const char *name = "datahub_fdw";

// The launcher empties these at once, so they seldom hold more than one.
struct Databases {
    std::array<Oid, 64> oids{};
    size_t count = 0;
    bool overflowed = false;

    std::vector<Oid> list() const { return {oids.begin(), oids.begin() + count}; }
    void add(Oid database)
    {
        if (std::count(oids.begin(), oids.begin() + count, database) > 0)
            return;
        if (count < oids.size())
            oids[count++] = database;
        else
            overflowed = true;
    }
};

struct SharedState {
    LWLock *lock = nullptr;
    Latch *launcher = nullptr;
    bool launcher_has_run = false;
    bool scouts_lack_slot = false;
    Databases changed{}, up_to_date{};
    std::span<ProcessEntry> processes; // a free one has pid 0
    std::span<JobEntry> jobs;          // grows in place, up to the capacity
};

SharedState *shared = nullptr;
ProcessEntry *self = nullptr;
shmem_startup_hook_type previous_startup_hook = nullptr;

// An ereport while this is held would release the lock twice. A C++ exception is safe.
class Lock {
public:
    explicit Lock(LWLockMode mode = LW_EXCLUSIVE)
    {
        Assert(exists());
        LWLockAcquire(shared->lock, mode);
    }
    ~Lock() { LWLockRelease(shared->lock); }
    Lock(const Lock &) = delete;
    Lock &operator=(const Lock &) = delete;
};

size_t size()
{
    return sizeof(SharedState) + max_worker_processes * sizeof(ProcessEntry) +
           capacity * sizeof(JobEntry);
}

void request_memory()
{
    RequestAddinShmemSpace(size());
    RequestNamedLWLockTranche(name, 1);
}

void attach()
{
    if (previous_startup_hook != nullptr)
        previous_startup_hook();
    bool found = false;
    LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
    shared = static_cast<SharedState *>(ShmemInitStruct(name, size(), &found));
    if (!found) {
        auto *processes = reinterpret_cast<ProcessEntry *>(shared + 1);
        auto *jobs = std::uninitialized_value_construct_n(processes, max_worker_processes);
        new (shared) SharedState{.lock = &GetNamedLWLockTranche(name)->lock,
                                 .processes = {processes, jobs},
                                 .jobs = {reinterpret_cast<JobEntry *>(jobs), 0}};
    }
    LWLockRelease(AddinShmemInitLock);
}

bool is_full()
{
    Assert(LWLockHeldByMe(shared->lock));
    return std::ssize(shared->jobs) == capacity;
}

void set_launcher_latch()
{
    Assert(LWLockHeldByMe(shared->lock));
    if (shared->launcher != nullptr)
        SetLatch(shared->launcher);
}

void notify(ProcessEntry &process)
{
    Assert(LWLockHeldByMe(shared->lock));
    process.notified = true;
    SetLatch(process.latch);
}

JobEntry *find(const WorkerKey &key, sync::SyncId sync)
{
    Assert(LWLockHeldByMe(shared->lock));
    const auto found = std::ranges::find_if(
        shared->jobs, [&](const JobEntry &job) { return job.sync == sync && job.key == key; });
    return found != shared->jobs.end() ? &*found : nullptr;
}

// When there is no room, a job of a first worker replaces one of an extra worker.
bool add(const JobEntry &job)
{
    if (is_full()) {
        JobEntry &victim = *std::ranges::max_element(
            shared->jobs, {}, [](const JobEntry &each) { return each.key.number; });
        if (job.key.number > 0 || victim.key.number == 0)
            return false;
        victim = job;
    } else {
        shared->jobs = {shared->jobs.data(), shared->jobs.size() + 1};
        std::construct_at(&shared->jobs.back(), job);
    }
    set_launcher_latch();
    return true;
}

void release_jobs(int pid, sync::SyncId except = 0)
{
    Assert(LWLockHeldByMe(shared->lock));
    for (JobEntry &job : shared->jobs)
        if (job.pid == pid && job.sync != except)
            job.pid = 0;
}

BlockReason launcher_block_reason()
{
    if (shared->launcher != nullptr)
        return BlockReason::None;
    return shared->launcher_has_run ? BlockReason::LauncherExited
                                    : BlockReason::LauncherNeverStarted;
}

void unregister_process(int, Datum)
{
    const Lock lock;
    release_jobs(self->pid);
    // A scout must now watch the database, and can also find out why a worker cannot connect.
    if (OidIsValid(self->key.role) && self->key.number == 0)
        shared->changed.add(self->key.database);
    *self = {};
    set_launcher_latch();
}

} // namespace

void install()
{
    pg::when_shared_memory_is_sized<request_memory>();
    previous_startup_hook = std::exchange(shmem_startup_hook, attach);
}

bool exists()
{
    return shared != nullptr;
}

void notify_change(Oid database)
{
    const Lock lock;
    shared->changed.add(database);
    set_launcher_latch();
    for (ProcessEntry &process : shared->processes)
        if (process.key.database == database)
            notify(process);
}

void wake_launcher()
{
    const Lock lock(LW_SHARED);
    set_launcher_latch();
}

bool terminate_processes(Oid database)
{
    const Lock lock(LW_SHARED);
    bool any = false;
    for (const ProcessEntry &process : shared->processes)
        if (process.pid != 0 && process.key.database == database)
            any |= kill(process.pid, SIGTERM) == 0;
    return any;
}

JobEntry find_job(const WorkerKey &key, sync::SyncId sync)
{
    const Lock lock(LW_SHARED);
    const JobEntry *posted = find(key, sync);
    JobEntry job = posted != nullptr ? *posted : JobEntry{.key = key, .sync = sync};
    if (job.pid == 0 && shared->launcher == nullptr)
        job.blocked_by = launcher_block_reason();
    else if (posted == nullptr && is_full())
        job.blocked_by = BlockReason::TooManySyncs;
    else if (posted == nullptr && shared->scouts_lack_slot)
        job.blocked_by = BlockReason::NoFreeSlot;
    return job;
}

void register_process(const WorkerKey &key)
{
    Assert(self == nullptr);
    {
        const Lock lock;
        const auto vacant = std::ranges::find(shared->processes, 0, &ProcessEntry::pid);
        if (vacant == shared->processes.end())
            throw pg::Error(ERRCODE_INTERNAL_ERROR, "more datahub_fdw processes than slots");
        self = &*vacant;
        *self = {.key = key, .pid = MyProcPid, .latch = MyLatch};
    }
    pg::call([] { on_shmem_exit(unregister_process, 0); });
}

bool set_jobs(Oid database, const std::vector<JobEntry> &jobs)
{
    auto is_obsolete = [&](const JobEntry &old) {
        return old.key.database == database && std::ranges::none_of(jobs, [&](const JobEntry &job) {
                   return job.sync == old.sync && job.key == old.key;
               });
    };

    const Lock lock;
    if (const auto kept_end = std::remove_if(shared->jobs.begin(), shared->jobs.end(), is_obsolete);
        kept_end != shared->jobs.end()) {
        shared->jobs = {shared->jobs.begin(), kept_end};
        set_launcher_latch();
    }
    bool all_fit = true;
    for (const JobEntry &job : jobs)
        if (find(job.key, job.sync) == nullptr && !add(job) && job.key.number == 0)
            all_fit = false;
    return all_fit;
}

void mark_up_to_date(Oid database)
{
    const Lock lock;
    shared->up_to_date.add(database);
}

void take_over()
{
    const Lock lock;
    for (ProcessEntry &other : shared->processes) {
        if (&other == self || other.key != self->key || other.dedicated)
            continue;
        other.dedicated = true;
        release_jobs(other.pid, other.busy_with);
        notify(other);
    }
}

std::vector<JobEntry> claim_jobs()
{
    const Lock lock;
    std::vector<JobEntry> held;
    for (JobEntry &job : shared->jobs) {
        if (job.pid == 0 && job.key == self->key && job.granted() && !self->dedicated) {
            job.pid = self->pid;
            job.blocked_by = BlockReason::None;
        }
        if (job.pid == self->pid)
            held.push_back(job);
    }
    return held;
}

ProcessEntry read_own_entry()
{
    const Lock lock;
    const ProcessEntry entry = *self;
    self->notified = false;
    return entry;
}

void set_busy(sync::SyncId sync)
{
    const Lock lock;
    self->busy_with = sync;
    self->busy_since = Clock::now();
}

void report(sync::SyncId sync, const Progress &progress)
{
    const Lock lock;
    if (JobEntry *job = find(self->key, sync); job != nullptr && job->pid == self->pid)
        job->progress = progress;
}

bool fails_elsewhere(sync::SyncId sync)
{
    const Lock lock(LW_SHARED);
    return std::ranges::any_of(shared->jobs, [&](const JobEntry &job) {
        return job.sync == sync && job.key.database == self->key.database && job.key != self->key &&
               job.progress.failing();
    });
}

void register_launcher()
{
    auto unregister_launcher = [](int, Datum) {
        const Lock lock;
        shared->launcher = nullptr;
    };
    pg::call([&] { on_shmem_exit(unregister_launcher, 0); });
    const Lock lock;
    shared->launcher = MyLatch;
    shared->launcher_has_run = true;
}

Overview take_overview()
{
    const Lock lock;
    Overview overview{.jobs = {shared->jobs.begin(), shared->jobs.end()},
                      .processes = {shared->processes.begin(), shared->processes.end()},
                      .changed = shared->changed.list(),
                      .up_to_date = shared->up_to_date.list(),
                      .any_may_have_changed = shared->changed.overflowed};
    shared->changed = shared->up_to_date = {};
    return overview;
}

void delay_jobs(const WorkerKey &key, BlockReason reason)
{
    const Lock lock;
    for (JobEntry &job : shared->jobs)
        if (job.key == key && job.pid == 0)
            job.blocked_by = reason;
}

void grant_workers(const std::set<WorkerKey> &extras)
{
    const Lock lock;
    std::map<std::pair<Oid, sync::SyncId>, int> counts;
    for (const JobEntry &job : shared->jobs)
        counts[{job.key.database, job.sync}] += job.key.number == 0 || extras.contains(job.key);

    for (JobEntry &job : shared->jobs) {
        const int workers = counts.at({job.key.database, job.sync});
        if (std::exchange(job.workers, workers) == workers)
            continue;
        // What was reported so far was about other shards.
        job.progress = {};
        if (!job.granted())
            job.pid = 0;
        for (ProcessEntry &process : shared->processes)
            if (process.key == job.key)
                notify(process);
    }
}

bool terminate_extra_worker()
{
    const Lock lock(LW_SHARED);
    const ProcessEntry &victim =
        *std::ranges::max_element(shared->processes, {}, [](const ProcessEntry &each) {
            return std::pair(each.key.number, each.dedicated);
        });
    return victim.extra() && kill(victim.pid, SIGTERM) == 0;
}

void set_scouts_lack_slot(bool lacking)
{
    const Lock lock;
    shared->scouts_lack_slot = lacking;
}

} // namespace datahub::worker::shmem
