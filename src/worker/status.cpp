// datahub.worker_reports: the part of the status views that comes from shared memory.
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/worker/shmem.hpp"

extern "C" {
#include "access/htup_details.h"
#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "utils/timestamp.h"
}

namespace datahub::worker {
namespace {

struct Report {
    std::string state;
    std::string reason{}; // if it is not the stored last_error
    int pid = 0;
    Progress progress{};
};

Report blocked_by(BlockReason reason)
{
    return {clears_by_itself(reason) ? "retrying" : "blocked", explain(reason).full_text()};
}

Report report_on(const WorkerKey &key, sync::SyncId sync, bool started)
{
    const BlockReason of_owner = owner_block_reason(key.role);
    if (of_owner == BlockReason::OwnerGone)
        return blocked_by(of_owner);
    if (!started || RecoveryInProgress())
        return {"stopped"};
    if (!shmem::exists())
        return blocked_by(BlockReason::NotPreloaded);
    if (of_owner != BlockReason::None)
        return blocked_by(of_owner);

    const JobEntry job = shmem::find_job(key, sync);
    if (job.blocked_by != BlockReason::None)
        return blocked_by(job.blocked_by);
    static constexpr std::array states{"starting", "running", "retrying", "blocked"};
    return {states.at(static_cast<size_t>(job.progress.state)), job.progress.unsaved_error.data(),
            job.pid, job.progress};
}

Datum to_row(TupleDesc descriptor, int share, const Report &report)
{
    const Progress &progress = report.progress;
    Datum values[] = {Int32GetDatum(share),
                      pg::text_datum(report.state),
                      pg::text_datum(report.reason),
                      Int32GetDatum(report.pid),
                      TimestampTzGetDatum(progress.checked_at),
                      TimestampTzGetDatum(progress.failed_at),
                      TimestampTzGetDatum(progress.next_retry_at)};
    bool nulls[] = {false,
                    false,
                    report.reason.empty(),
                    report.pid == 0,
                    progress.checked_at == 0,
                    progress.failed_at == 0,
                    progress.next_retry_at == 0};
    return pg::call([&] { return HeapTupleGetDatum(heap_form_tuple(descriptor, values, nulls)); });
}

// Anyone can call the function, since a view's functions run with the rights of its reader.
bool may_see(Oid owner)
{
    return pg::call([&] {
        return has_privs_of_role(GetUserId(), owner) ||
               has_privs_of_role(GetUserId(), ROLE_PG_MONITOR);
    });
}

FuncCallContext *continue_set(FunctionCallInfo fcinfo)
{
    return pg::call([&] {
        if (SRF_IS_FIRSTCALL()) {
            FuncCallContext *set = SRF_FIRSTCALL_INIT();
            MemoryContext previous = MemoryContextSwitchTo(set->multi_call_memory_ctx);
            get_call_result_type(fcinfo, nullptr, &set->tuple_desc);
            BlessTupleDesc(set->tuple_desc);
            MemoryContextSwitchTo(previous);
        }
        return SRF_PERCALL_SETUP();
    });
}

} // namespace
} // namespace datahub::worker

DATAHUB_SQL_FUNCTION(datahub_worker_reports)
{
    using namespace datahub::worker;
    FuncCallContext *set = continue_set(fcinfo);
    const WorkerKey key{MyDatabaseId, PG_GETARG_OID(1), static_cast<int>(set->call_cntr)};
    if (key.number >= PG_GETARG_INT32(2) || !may_see(key.role))
        SRF_RETURN_DONE(set);
    const Datum row =
        to_row(set->tuple_desc, key.number, report_on(key, PG_GETARG_INT32(0), PG_GETARG_BOOL(3)));
    SRF_RETURN_NEXT(set, row);
}
