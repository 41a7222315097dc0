#include "datahub_fdw/pg/error_state.hpp"

extern "C" {
#include "access/xact.h"
#include "utils/memutils.h"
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

void detail::forget_required_rollback() noexcept
{
    failed_level.reset();
}

} // namespace datahub::pg
