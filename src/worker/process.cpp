// Starts background processes, connects them, runs their loop, and keeps the flags that commands
// raise to hold them off.
#include "datahub_fdw/worker/process.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/pg/scope.hpp"

extern "C" {
#include "access/xact.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/lock.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
}

namespace datahub::worker {
namespace {

LOCKTAG tag_of(Flag flag, Oid database)
{
    // This spells "DH". The advisory locks of SQL have 1 or 2 in this field.
    constexpr uint16 lock_space = 0x4448;
    LOCKTAG tag;
    SET_LOCKTAG_ADVISORY(tag, database, 0, static_cast<uint32>(flag), lock_space);
    return tag;
}

void lock(Flag flag, Oid database, LOCKMODE mode)
{
    const LOCKTAG tag = tag_of(flag, database);
    pg::call([&] { LockAcquire(&tag, mode, false, false); });
}

BackgroundWorker describe(const char *kind, int restart_seconds)
{
    BackgroundWorker process{};
    process.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION;
    process.bgw_start_time = BgWorkerStart_RecoveryFinished;
    process.bgw_restart_time = restart_seconds;
    snprintf(process.bgw_library_name, BGW_MAXLEN, "datahub_fdw");
    snprintf(process.bgw_function_name, BGW_MAXLEN, "datahub_%s_main", kind);
    snprintf(process.bgw_type, BGW_MAXLEN, "datahub_fdw %s", kind);
    snprintf(process.bgw_name, BGW_MAXLEN, "datahub_fdw %s", kind);
    return process;
}

// The settings of a role or a database must not stop a worker, or stall its other syncs.
void override_settings()
{
    auto set = [](const char *name, const char *value) {
        if (GetConfigOption(name, true, false) != nullptr)
            SetConfigOption(name, value, PGC_SUSET, PGC_S_SESSION);
    };
    char milliseconds[16];
    snprintf(milliseconds, sizeof milliseconds, "%d", lock_timeout);
    set("lock_timeout", milliseconds);
    set("statement_timeout", "0");
    set("transaction_timeout", "0");
    set("default_transaction_isolation", "read committed");
    set("exit_on_error", "off");
    set("role", "none");
    set("application_name", MyBgworkerEntry->bgw_type);
}

void connect(Oid database, Oid role)
{
    pg::call([&] {
        pqsignal(SIGHUP, SignalHandlerForConfigReload);
        pqsignal(SIGTERM, die);
        BackgroundWorkerUnblockSignals();
        BackgroundWorkerInitializeConnectionByOid(database, role, 0);
        override_settings();
    });
}

// Does the housekeeping that a backend does between commands.
void do_housekeeping()
{
    if (ConfigReloadPending) {
        ConfigReloadPending = false;
        ProcessConfigFile(PGC_SIGHUP);
        override_settings();
    }
    pgstat_report_stat(false);
}

} // namespace

void raise_flag(Flag flag, Oid database)
{
    lock(flag, database, ShareLock);
}

void raise_flag_alone(Flag flag, Oid database)
{
    lock(flag, database, ExclusiveLock);
}

bool is_raised(Flag flag, Oid database)
{
    const LOCKTAG tag = tag_of(flag, database);
    // This mode conflicts with both modes above, but not with another call of is_raised().
    return pg::call([&] {
        if (LockAcquire(&tag, RowExclusiveLock, true, true) == LOCKACQUIRE_NOT_AVAIL)
            return true;
        LockRelease(&tag, RowExclusiveLock, true);
        return false;
    });
}

void register_launcher()
{
    BackgroundWorker launcher = describe("launcher", 1);
    RegisterBackgroundWorker(&launcher);
}

bool Child::start(const WorkerKey &key)
{
    BackgroundWorker child = describe(OidIsValid(key.role) ? "worker" : "scout", BGW_NEVER_RESTART);
    snprintf(child.bgw_name, BGW_MAXLEN, "%s for database %u", child.bgw_type, key.database);
    child.bgw_notify_pid = MyProcPid;
    static_assert(sizeof key <= BGW_EXTRALEN);
    memcpy(child.bgw_extra, &key, sizeof key);

    const pg::UseMemory lasting(TopMemoryContext);
    BackgroundWorkerHandle *handle = nullptr;
    if (!pg::call([&] { return RegisterDynamicBackgroundWorker(&child, &handle); }))
        return false;
    handle_.reset(handle);
    return true;
}

std::optional<int> Child::pid() const
{
    pid_t pid = 0;
    if (!handle_ || GetBackgroundWorkerPid(handle_.get(), &pid) == BGWH_STOPPED)
        return std::nullopt;
    return pid;
}

void begin_launcher()
{
    connect(InvalidOid, InvalidOid);
    shmem::register_launcher();
}

std::optional<WorkerKey> begin_child()
{
    WorkerKey key;
    memcpy(&key, MyBgworkerEntry->bgw_extra, sizeof key);
    // A command raises the flag and then reads the list of processes, so one sees the other.
    shmem::register_process(key);
    if (is_raised(Flag::Reserved, key.database))
        return std::nullopt;
    connect(key.database, key.role);
    return key;
}

void in_transaction(const char *activity, const std::function<void()> &body)
{
    struct Running {
        explicit Running(const char *activity) { pgstat_report_activity(STATE_RUNNING, activity); }
        ~Running() { pgstat_report_activity(STATE_IDLE, nullptr); }
    };
    SetCurrentStatementStartTimestamp();
    const Running running(activity);
    pg::in_new_transaction(body);
}

void run_turns(pg::WaitEvent event, const std::function<std::optional<Clock::time_point>()> &turn)
{
    pg::ScratchMemory memory;
    const pg::UseMemory use(memory.get());
    for (;; memory.reset()) {
        try {
            pg::call([] { do_housekeeping(); });
            const std::optional<Clock::time_point> next = turn();
            if (!next)
                return;
            pg::wait_for_news(event,
                              std::chrono::ceil<std::chrono::milliseconds>(*next - Clock::now()));
        } catch (const pg::Error &error) {
            if (error.sqlstate() != ERRCODE_QUERY_CANCELED)
                throw;
        }
    }
}

} // namespace datahub::worker
