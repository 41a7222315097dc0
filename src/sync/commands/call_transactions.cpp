#include "datahub_fdw/sync/commands/call_transactions.hpp"
#include "datahub_fdw/fdw/unpublished.hpp"
#include "datahub_fdw/pg/error_state.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/transaction.hpp"

extern "C" {
#include "access/xact.h"
#include "executor/spi.h"
#include "utils/snapmgr.h"
}

namespace datahub::sync {

CallTransactions::CallTransactions(FunctionCallInfo fcinfo)
    : commits_(fcinfo->context != nullptr && IsA(fcinfo->context, CallContext) &&
               !castNode(CallContext, fcinfo->context)->atomic && !IsSubTransaction()),
      holds_callers_work_(TransactionIdIsValid(GetTopTransactionIdIfAny()) ||
                          fdw::holds_unpublished_rows())
{
    pg::call([&] { SPI_connect_ext(commits_ ? SPI_OPT_NONATOMIC : 0); });
}

void CallTransactions::finish()
{
    pg::call([] { SPI_finish(); });
}

void CallTransactions::run(const std::function<void()> &body)
{
    // Only the end of a subtransaction cleans up after an error without ending the CALL.
    try {
        pg::in_subtransaction([&] {
            const pg::ScratchMemory memory;
            const pg::UseMemory use(memory.get());
            pg::call([] { PushActiveSnapshot(GetTransactionSnapshot()); });
            body();
            pg::call([] { PopActiveSnapshot(); });
        });
    } catch (...) {
        // The transaction is empty, but a retry needs a new snapshot.
        if (may_commit_after_failure())
            commit();
        throw;
    }
    if (commits_)
        commit();
}

void CallTransactions::run_with_retries(const std::function<void()> &body)
{
    for (int retries = 0;; retries++) {
        try {
            return run(body);
        } catch (const pg::Error &error) {
            if (!may_retry_after(error) || retries == max_retries)
                throw;
        }
    }
}

bool CallTransactions::may_commit_after_failure() const
{
    return commits_ && !holds_callers_work_ && !pg::rollback_is_required();
}

bool CallTransactions::may_retry_after(const pg::Error &error) const
{
    // If the caller's own work was rolled back, a retry that succeeded would hide that.
    if (lost_callers_work_ || pg::rollback_is_required())
        return false;
    // In the caller's transaction a serialization failure would meet the same snapshot again.
    return error.sqlstate() == ERRCODE_T_R_DEADLOCK_DETECTED ||
           (error.sqlstate() == ERRCODE_T_R_SERIALIZATION_FAILURE &&
            (commits_ || !IsolationUsesXactSnapshot()));
}

void CallTransactions::commit()
{
    try {
        pg::commit_in_procedure();
    } catch (...) {
        lost_callers_work_ = holds_callers_work_;
        throw;
    }
    holds_callers_work_ = false;
}

} // namespace datahub::sync
