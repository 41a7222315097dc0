#include "datahub_fdw/pg/transaction.hpp"
#include "datahub_fdw/pg/compat_proc.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/pg/scope.hpp"

extern "C" {
#include "access/xact.h"
#include "executor/spi.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"
}

namespace datahub::pg {
namespace {

// The outermost nesting level that has met an error and has not been rolled back.
std::optional<int> failed_level;

void refuse_commit_after_error()
{
    if (failed_level >= GetCurrentTransactionNestLevel())
        ereport(ERROR, errcode(ERRCODE_IN_FAILED_SQL_TRANSACTION),
                errmsg("cannot commit after an error in datahub_fdw that was not rolled back"),
                errhint("Run the transaction again."));
}

void at_transaction_event(XactEvent event, void *)
{
    if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PARALLEL_PRE_COMMIT ||
        event == XACT_EVENT_PRE_PREPARE)
        refuse_commit_after_error();
    else
        failed_level.reset();
}

void at_subtransaction_event(SubXactEvent event, SubTransactionId, SubTransactionId, void *)
{
    if (event == SUBXACT_EVENT_PRE_COMMIT_SUB)
        refuse_commit_after_error();
    else if (event == SUBXACT_EVENT_ABORT_SUB && failed_level >= GetCurrentTransactionNestLevel())
        failed_level.reset();
}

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

MemoryContext detail::error_copy_context = nullptr;

void initialize_error_handling()
{
    // Its first block is never freed, so an error of ordinary size is copied without a malloc.
    detail::error_copy_context = AllocSetContextCreateInternal(
        TopMemoryContext, "datahub_fdw error copy", ALLOCSET_DEFAULT_SIZES);
    RegisterXactCallback(at_transaction_event, nullptr);
    RegisterSubXactCallback(at_subtransaction_event, nullptr);
}

void require_rollback() noexcept
{
    const int level = GetCurrentTransactionNestLevel();
    if (IsTransactionState())
        failed_level = std::min(level, failed_level.value_or(level));
}

bool rollback_is_required()
{
    return failed_level.has_value();
}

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
        failed_level.reset();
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
