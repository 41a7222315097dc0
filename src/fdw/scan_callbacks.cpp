// The callbacks through which the executor and EXPLAIN use a Scan.
#include "datahub_fdw/fdw/routine.hpp"
#include "datahub_fdw/fdw/scan.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/source/options.hpp"

extern "C" {
#include "utils/rel.h"
#include "utils/ruleutils.h"
}

namespace datahub::fdw {
namespace {

Scan &scan_of(ForeignScanState *node)
{
    return *static_cast<Scan *>(node->fdw_state);
}

Oid table_of(const ForeignScanState *node)
{
    return RelationGetRelid(node->ss.ss_currentRelation);
}

void begin(ForeignScanState *node, int flags)
{
    if ((flags & EXEC_FLAG_EXPLAIN_ONLY) != 0)
        return;
    pg::entry([&] {
        node->fdw_state = pg::make_in<Scan>(node->ss.ps.state->es_query_cxt, node,
                                            load_source(table_of(node), pg::scanning_user(node)));
        // A worker gets the leader's cut-offs, and the recheck of a locked row reads nothing.
        const bool worker = node->ss.ps.plan->parallel_aware && IsParallelWorker();
        if (!worker && node->ss.ps.state->es_epq_active == nullptr)
            scan_of(node).survey();
    });
}

TupleTableSlot *iterate(ForeignScanState *node)
{
    pg::entry([&] { scan_of(node).next_row(node->ss.ss_ScanTupleSlot); });
    return node->ss.ss_ScanTupleSlot;
}

// It is also called at the end, to stop reading ahead. The query's memory context frees the Scan.
void restart(ForeignScanState *node)
{
    if (node->fdw_state != nullptr)
        pg::entry([&] { scan_of(node).restart(); });
}

void explain_costs(const Scan &scan, ExplainState *explain)
{
    const ScanCounters counters = scan.counters();
    const std::string protocol = keyword_name("protocol", static_cast<size_t>(scan.protocol()));
    pg::call([&] {
        ExplainPropertyText("Protocol", protocol.c_str(), explain);
        ExplainPropertyUInteger("Requests", nullptr, counters[Requests], explain);
        ExplainPropertyUInteger("Bytes", nullptr, counters[Bytes], explain);
        ExplainPropertyUInteger("Retries", nullptr, counters[Retries], explain);
        ExplainPropertyUInteger("Records Read", nullptr, counters[Records], explain);
        ExplainPropertyFloat("Time Waited", "ms",
                             static_cast<double>(counters[MicrosecondsWaited]) / 1000, 3, explain);
    });
}

void explain_scan(ForeignScanState *node, ExplainState *explain)
{
    pg::entry([&] {
        const client::TopicRef topic = load_source_definition(table_of(node)).topic;
        const std::string name = topic.project + "." + topic.topic;
        pg::call([&] { ExplainPropertyText("Topic", name.c_str(), explain); });

        if (List *conditions = castNode(ForeignScan, node->ss.ps.plan)->fdw_exprs) {
            const std::string seek = describe_seek(
                conditions, pg::call([&] {
                    return set_deparse_context_plan(explain->deparse_cxt, node->ss.ps.plan, NIL);
                }));
            pg::call([&] { ExplainPropertyText("Seek", seek.c_str(), explain); });
        }
        if (explain->analyze && node->fdw_state != nullptr)
            explain_costs(scan_of(node), explain);
    });
}

} // namespace

void add_scanning(FdwRoutine &routine)
{
    routine.BeginForeignScan = begin;
    routine.IterateForeignScan = iterate;
    routine.ReScanForeignScan = restart;
    routine.EndForeignScan = restart;
    routine.ExplainForeignScan = explain_scan;

    routine.EstimateDSMForeignScan = [](ForeignScanState *node, ParallelContext *) {
        return scan_of(node).shared_size();
    };
    routine.InitializeDSMForeignScan = [](ForeignScanState *node, ParallelContext *context,
                                          void *memory) {
        scan_of(node).share(memory, context->nworkers);
    };
    routine.ReInitializeDSMForeignScan = [](ForeignScanState *node, ParallelContext *, void *) {
        scan_of(node).restart_shared();
    };
    routine.InitializeWorkerForeignScan = [](ForeignScanState *node, shm_toc *, void *memory) {
        pg::entry([&] { scan_of(node).join(memory); });
    };
    routine.ShutdownForeignScan = [](ForeignScanState *node) {
        if (node->fdw_state != nullptr)
            pg::entry([&] { scan_of(node).leave(); });
    };
}

} // namespace datahub::fdw
