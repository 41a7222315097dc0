// CALL datahub.sync: a runner driven to its end in the caller's session.
#include "datahub_fdw/pg/error_state.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/pg/transaction.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/sync/commands/create_sync.hpp"
#include "datahub_fdw/sync/commands/validate.hpp"
#include "datahub_fdw/sync/run/runner.hpp"

extern "C" {
#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"
}

namespace datahub::sync {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto progress_interval = 5s;
// In a row, with no batch committed between them.
constexpr int most_retries = 20;

// Commits if the CALL is free to, and otherwise stays in the caller's transaction.
class CallTransactions final : public Transactions {
public:
    explicit CallTransactions(FunctionCallInfo fcinfo)
        : commits_(fcinfo->context != nullptr && IsA(fcinfo->context, CallContext) &&
                   !castNode(CallContext, fcinfo->context)->atomic && !IsSubTransaction())
    {
        pg::call([&] { SPI_connect_ext(commits_ ? SPI_OPT_NONATOMIC : 0); });
    }

    void finish()
    {
        pg::call([] { SPI_finish(); });
    }

    void run(const std::function<void()> &body) override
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

    bool commits() const override { return commits_; }

    // A call that fails at once must not commit what its caller did before it, such as a TRUNCATE.
    bool may_commit_after_failure() const
    {
        return commits_ && !holds_callers_work_ && !pg::rollback_is_required();
    }

    bool may_retry_after(const pg::Error &error) const
    {
        // If the caller's own work was rolled back, a retry that succeeded would hide that.
        if (lost_callers_work_ || pg::rollback_is_required())
            return false;
        // In the caller's transaction a serialization failure would meet the same snapshot again.
        return error.sqlstate() == ERRCODE_T_R_DEADLOCK_DETECTED ||
               (error.sqlstate() == ERRCODE_T_R_SERIALIZATION_FAILURE &&
                (commits_ || !IsolationUsesXactSnapshot()));
    }

private:
    void commit()
    {
        try {
            pg::commit_in_procedure();
        } catch (...) {
            lost_callers_work_ = holds_callers_work_;
            throw;
        }
        holds_callers_work_ = false;
    }

    const bool commits_;
    bool holds_callers_work_ = TransactionIdIsValid(GetTopTransactionIdIfAny());
    bool lost_callers_work_ = false;
};

std::string counted(int64 count, const std::string &noun)
{
    return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string describe(const Totals &totals)
{
    std::string text = counted(totals.records, "record") + " applied";
    if (totals.rejected > 0)
        text += ", " + std::to_string(totals.rejected) + " sent to datahub.dead_letters";
    if (totals.lost > 0)
        text += ", " + std::to_string(totals.lost) + " lost";
    return text;
}

void notify(const std::string &message)
{
    pg::Error(ERRCODE_SUCCESSFUL_COMPLETION, message).report(NOTICE);
}

void run_with_retries(CallTransactions &transactions, const std::function<void()> &body)
{
    for (int retries = 0;; retries++) {
        try {
            return transactions.run(body);
        } catch (const pg::Error &error) {
            if (!transactions.may_retry_after(error) || retries == most_retries)
                throw;
        }
    }
}

Totals catch_up(SyncId id, const std::string &name, CallTransactions &transactions)
{
    Runner runner(id, Runner::Goal::CatchUp, ShardSubset{}, transactions);
    Clock::time_point next_progress = Clock::now() + progress_interval;
    int retries = 0;
    for (;;) {
        pg::check_for_interrupts();
        const int64 committed = runner.totals().transactions;
        try {
            const Runner::Step step = runner.step();
            if (step.outcome == Runner::Step::Outcome::Done)
                return runner.totals();
            if (step.outcome == Runner::Step::Outcome::Waiting)
                pg::wait_for_news(pg::WaitEvent::Reply, step.timeout);
        } catch (const pg::Error &error) {
            if (!transactions.may_retry_after(error) || ++retries > most_retries)
                throw;
        }
        if (runner.totals().transactions > committed)
            retries = 0;
        if (Clock::now() >= next_progress) {
            notify(name + ": " + describe(runner.totals()) + " so far, about " +
                   std::to_string(runner.backlog()) + " to go");
            next_progress = Clock::now() + progress_interval;
        }
    }
}

// The error that ended the call matters more than one from storing it.
void try_to_note(SyncId id, const pg::Error &error, CallTransactions &transactions)
{
    if (!transactions.may_commit_after_failure() || error.sqlstate() == ERRCODE_QUERY_CANCELED)
        return;
    try {
        run_with_retries(transactions, [&] { note_error(id, error); });
    } catch (const pg::Error &second) {
        second.report(LOG);
    }
}

} // namespace

DATAHUB_SQL_FUNCTION(datahub_sync)
{
    pg::call([] { PreventCommandIfReadOnly("datahub.sync"); });
    CallTransactions transactions(fcinfo);
    std::optional<SyncId> id;
    try {
        std::string name;
        // A mistake in the set-up leaves no new sync behind.
        run_with_retries(transactions, [&] {
            const Sync sync = find_or_create_sync(fcinfo);
            id = sync.id;
            name = "sync of " + sync.source_name + " into " + pg::qualified_name(sync.target);
            validate(sync);
        });
        const Totals totals = catch_up(*id, name, transactions);
        run_with_retries(transactions, [&] { note_error(*id, std::nullopt); });
        notify(name + ": " + describe(totals));
    } catch (...) {
        if (id)
            try_to_note(*id, pg::current_error(), transactions);
        throw;
    }
    transactions.finish();
    PG_RETURN_VOID();
}

} // namespace datahub::sync
