// Starts and ends transactions and subtransactions, and switches roles and settings, around C++
// code that may throw.
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/error_state.hpp"
#include "datahub_fdw/pg/memory.hpp"

extern "C" {
#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"
}

namespace datahub::pg {
namespace {

// Exiting aborts the whole transaction. For use in a catch block.
[[noreturn]] void exit_after_failure_to(const char *action)
{
    const ErrorData *cause = detail::current_error_data();
    ereport(FATAL, errcode(cause != nullptr ? cause->sqlerrcode : ERRCODE_OUT_OF_MEMORY),
            errmsg("terminating connection because datahub_fdw could not %s: %s", action,
                   cause != nullptr ? cause->message : "out of memory"));
    pg_unreachable();
}

// A PL/pgSQL block that runs out of memory while it catches an error leaves its subtransaction
// open. If an outer block catches that, the function returns normally at the wrong level.
void check_level_is(int level)
{
    if (GetCurrentTransactionNestLevel() != level)
        throw Error(ERRCODE_INVALID_TRANSACTION_STATE,
                    "a function that datahub_fdw called left a subtransaction open");
}

// Starts a subtransaction, and puts back what PostgreSQL leaves to the caller when it ends.
class Subtransaction {
public:
    Subtransaction()
    {
        try {
            call([] { BeginInternalSubTransaction(nullptr); });
        } catch (...) {
            // PostgreSQL cannot roll back a subtransaction that has only half started.
            if (GetCurrentTransactionNestLevel() != outer_level_)
                exit_after_failure_to("start a subtransaction");
            throw;
        }
    }

    void release() const
    {
        check_level_is(outer_level_ + 1);
        try {
            end_innermost(ReleaseCurrentSubTransaction);
        } catch (...) {
            // Once it is no longer in progress, its parent may have taken over part of its work.
            if (!IsTransactionState() || GetCurrentTransactionNestLevel() != outer_level_ + 1)
                exit_after_failure_to("release a subtransaction");
            throw;
        }
    }

    void roll_back() const noexcept
    {
        try {
            while (GetCurrentTransactionNestLevel() > outer_level_)
                end_innermost(RollbackAndReleaseCurrentSubTransaction);
        } catch (...) {
            exit_after_failure_to("roll back a subtransaction");
        }
    }

private:
    void end_innermost(void (*end)()) const
    {
        MemoryContextSwitchTo(outer_context_);
        call([&] { end(); });
        MemoryContextSwitchTo(outer_context_);
        CurrentResourceOwner = outer_owner_;
    }

    const int outer_level_ = GetCurrentTransactionNestLevel();
    MemoryContext outer_context_ = CurrentMemoryContext;
    ResourceOwner outer_owner_ = CurrentResourceOwner;
};

} // namespace

void in_subtransaction(const std::function<void()> &body)
{
    Assert(IsTransactionState());
    // This switches to the subtransaction's own memory, which a rollback frees.
    const Subtransaction subtransaction;
    try {
        body();
        subtransaction.release();
    } catch (...) {
        subtransaction.roll_back();
        throw;
    }
}

std::optional<Error> attempt(const std::function<void()> &body)
{
    try {
        in_subtransaction(body);
        return std::nullopt;
    } catch (...) {
        Error error = current_error();
        // Neither of these says anything about what was attempted.
        if (error.sqlstate() == ERRCODE_QUERY_CANCELED || error.sqlstate() == ERRCODE_OUT_OF_MEMORY)
            throw;
        return error;
    }
}

void with_settings(std::initializer_list<Setting> settings, const std::function<void()> &body)
{
    const int level = NewGUCNestLevel();
    call([&] {
        for (const Setting &setting : settings)
            set_config_option(setting.name, setting.value, PGC_SUSET, PGC_S_SESSION,
                              GUC_ACTION_SAVE, true, 0, false);
    });
    try {
        body();
    } catch (...) {
        require_rollback();
        throw;
    }
    call([&] { AtEOXact_GUC(false, level); });
}

void as_role(Oid role, const std::function<void()> &body)
{
    Oid user = InvalidOid;
    int security = 0;
    GetUserIdAndSecContext(&user, &security);
    if (role != user)
        SetUserIdAndSecContext(role, security | SECURITY_LOCAL_USERID_CHANGE |
                                         SECURITY_RESTRICTED_OPERATION);
    with_settings({}, body);
    SetUserIdAndSecContext(user, security);
}

void with_brief_lock_waits(const std::function<void()> &body)
{
    using Clock = std::chrono::steady_clock;
    constexpr long pause_ms = 1000;
    const Clock::time_point deadline = LockTimeout > 0
                                           ? Clock::now() + std::chrono::milliseconds(LockTimeout)
                                           : Clock::time_point::max();
    // It is the search for deadlocks that cancels an autovacuum, so that must come early.
    while (const std::optional<Error> error = attempt([&] {
               with_settings({{"lock_timeout", "300ms"}, {"deadlock_timeout", "50ms"}}, body);
           })) {
        if (error->sqlstate() != ERRCODE_LOCK_NOT_AVAILABLE || Clock::now() >= deadline)
            throw Error(*error);
        call([] {
            WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, pause_ms,
                      PG_WAIT_EXTENSION);
            ResetLatch(MyLatch);
            CHECK_FOR_INTERRUPTS();
        });
    }
}

void commit_in_procedure()
{
    Assert(IsTransactionState() && !IsSubTransaction());
    const LocalTransactionId old = local_transaction_id();
    try {
        call([] { SPI_commit(); });
    } catch (...) {
        // SPI_commit recovers from an error by starting a new transaction, but that can fail too.
        if (!IsTransactionState() || local_transaction_id() == old)
            exit_after_failure_to("commit");
        detail::forget_required_rollback();
        throw;
    }
}

void in_new_transaction(const std::function<void()> &body)
{
    Assert(!IsTransactionOrTransactionBlock());
    MemoryContext outer = CurrentMemoryContext;
    const UseMemory restore(outer);
    try {
        call([] {
            StartTransactionCommand();
            PushActiveSnapshot(GetTransactionSnapshot());
        });
        body();
        check_level_is(1);
        MemoryContextSwitchTo(outer);
        call([] {
            PopActiveSnapshot();
            CommitTransactionCommand();
        });
    } catch (...) {
        try {
            MemoryContextSwitchTo(outer);
            call([] { AbortOutOfAnyTransaction(); });
        } catch (...) {
            exit_after_failure_to("roll back");
        }
        throw;
    }
}

} // namespace datahub::pg
