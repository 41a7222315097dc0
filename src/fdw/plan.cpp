// Sizes, paths and plans for scans, from the catalogs alone.
//
// Apart from loading the Source, this is written in PostgreSQL's manner and holds no C++ object.
#include "datahub_fdw/fdw/plan.hpp"
#include "datahub_fdw/fdw/handler.hpp"
#include "datahub_fdw/fdw/seek.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/list.hpp"
#include "datahub_fdw/pg/memory.hpp"

extern "C" {
#include "access/sysattr.h"
#include "nodes/makefuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planmain.h"
#include "optimizer/restrictinfo.h"
}

namespace datahub::fdw {
namespace {

// This is used before ANALYZE. Most topics are large, and a low guess leads to nested loops.
constexpr double default_records = 100'000;
// A scan waits for a round trip or two before its first row. postgres_fdw charges the same.
constexpr Cost round_trip_cost = 100;
// For moving and decoding a record, on top of cpu_tuple_cost.
constexpr Cost record_cost = 0.02;
// Most topics have a few shards, not the 200 values that the planner assumes of a column.
constexpr Selectivity default_shard_share = 0.25;
// A topic grows at its end, where statistics from an hour ago say that there is nothing.
constexpr Selectivity least_time_share = 0.01;

const Source &source_of(const RelOptInfo *rel)
{
    return *static_cast<const Source *>(rel->fdw_private);
}

bool analyzed(const RelOptInfo *rel)
{
    return rel->pages > 0;
}

List *seek_conditions(PlannerInfo *root, const RelOptInfo *rel, List *restrictions)
{
    List *conditions = NIL;
    for (const RestrictInfo *restriction : pg::items<RestrictInfo>(restrictions))
        if (Expr *condition = seek_condition(root, rel, source_of(rel), restriction->clause))
            conditions = lappend(conditions, condition);
    return conditions;
}

Selectivity selectivity(PlannerInfo *root, const RelOptInfo *rel, List *clauses)
{
    return clauselist_selectivity(root, clauses, static_cast<int>(rel->relid), JOIN_INNER, nullptr);
}

// How many records are fetched under these restrictions.
double records_read(PlannerInfo *root, const RelOptInfo *rel, List *restrictions)
{
    List *on_shard = NIL;
    List *on_time = NIL;
    List *others = NIL;
    for (Expr *condition : pg::items<Expr>(seek_conditions(root, rel, restrictions))) {
        const Origin column = compared_column(rel->relid, source_of(rel), condition);
        List *&group =
            column == Origin::Shard ? on_shard : (column == Origin::SystemTime ? on_time : others);
        group = lappend(group, condition);
    }
    return rel->tuples * selectivity(root, rel, others) *
           std::max(selectivity(root, rel, on_shard), analyzed(rel) ? 0 : default_shard_share) *
           std::max(selectivity(root, rel, on_time), least_time_share);
}

// The share of the fetched records that pass the remaining restrictions.
Selectivity passing_share(PlannerInfo *root, const RelOptInfo *rel, List *restrictions)
{
    List *remaining = NIL;
    for (RestrictInfo *restriction : pg::items<RestrictInfo>(restrictions))
        if (seek_condition(root, rel, source_of(rel), restriction->clause) == nullptr)
            remaining = lappend(remaining, restriction);
    return selectivity(root, rel, remaining);
}

void estimate_size(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
    rel->fdw_private = pg::entry(
        [&] { return pg::make_in<Source>(CurrentMemoryContext, load_source_definition(relid)); });

    // A topic that ANALYZE found empty may have grown since.
    if (rel->tuples <= 0) {
        rel->tuples = default_records;
        rel->pages = 0;
    }
    rel->rows = clamp_row_est(records_read(root, rel, rel->baserestrictinfo) *
                              passing_share(root, rel, rel->baserestrictinfo));
}

// The number of processes that share the rows, computed as in costsize.c.
double parallel_divisor(int workers)
{
    const double leader = parallel_leader_participation ? std::max(0.0, 1 - 0.3 * workers) : 0;
    return workers == 0 ? 1 : workers + leader;
}

Path *make_path(PlannerInfo *root, RelOptInfo *rel, Relids outer, int workers)
{
    List *restrictions = rel->baserestrictinfo;
    if (const ParamPathInfo *parameters = get_baserel_parampathinfo(root, rel, outer))
        restrictions = list_concat_copy(restrictions, parameters->ppi_clauses);

    QualCost filter;
    cost_qual_eval(&filter, restrictions, root);
    const double records = records_read(root, rel, restrictions) / parallel_divisor(workers);
    const double rows = clamp_row_est(records * passing_share(root, rel, restrictions));
    const Cost startup = round_trip_cost + filter.startup + rel->reltarget->cost.startup;
    const Cost total = startup + records * (record_cost + cpu_tuple_cost + filter.per_tuple) +
                       rows * rel->reltarget->cost.per_tuple;

    Path *path = &pg::foreign_scan_path(root, rel, rows, startup, total, outer)->path;
    // A whole scan in each worker would give each its own cut-off, and so different rows.
    path->parallel_safe = path->parallel_aware = workers > 0;
    path->parallel_workers = workers;
    return path;
}

bool is_sought_member(PlannerInfo * /*root*/, RelOptInfo *rel, EquivalenceClass * /*equivalence*/,
                      EquivalenceMember *member, void *column)
{
    return sought_column(rel->relid, source_of(rel), reinterpret_cast<Node *>(member->em_expr)) ==
           *static_cast<Origin *>(column);
}

// The join clauses that could become seeks on the inner side of a nested loop.
List *seeking_join_clauses(PlannerInfo *root, RelOptInfo *rel)
{
    List *clauses = list_copy(rel->joininfo);
    if (rel->has_eclass_joins)
        for (Origin column : {Origin::Shard, Origin::Sequence, Origin::SystemTime})
            clauses = list_concat(
                clauses, generate_implied_equalities_for_column(root, rel, is_sought_member,
                                                                &column, rel->lateral_referencers));
    List *seeking = NIL;
    for (RestrictInfo *clause : pg::items<RestrictInfo>(clauses))
        if (join_clause_is_movable_to(clause, rel) &&
            seek_condition(root, rel, source_of(rel), clause->clause) != nullptr)
            seeking = lappend(seeking, clause);
    return seeking;
}

void add_paths(PlannerInfo *root, RelOptInfo *rel, Oid /*relid*/)
{
    add_path(rel, make_path(root, rel, rel->lateral_relids, 0));

    for (const RestrictInfo *clause : pg::items<RestrictInfo>(seeking_join_clauses(root, rel))) {
        Relids outer = bms_del_member(bms_union(clause->clause_relids, rel->lateral_relids),
                                      static_cast<int>(rel->relid));
        if (!bms_is_empty(outer))
            add_path(rel, make_path(root, rel, outer, 0));
    }

    if (rel->consider_parallel && bms_is_empty(rel->lateral_relids)) {
        const int workers =
            compute_parallel_worker(rel, rel->pages, -1, max_parallel_workers_per_gather);
        if (workers > 0)
            add_partial_path(rel, make_path(root, rel, nullptr, workers));
    }
}

List *used_columns(const RelOptInfo *rel, List *filter)
{
    Bitmapset *used = nullptr;
    pull_varattnos(reinterpret_cast<Node *>(rel->reltarget->exprs), rel->relid, &used);
    pull_varattnos(reinterpret_cast<Node *>(filter), rel->relid, &used);
    const auto is_used = [&](int attnum) {
        return bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, used);
    };

    List *columns = NIL;
    for (const SourceColumn &column : source_of(rel).columns)
        if (is_used(column.attnum) || is_used(InvalidAttrNumber)) // the whole row
            columns = lappend_int(columns, column.attnum);
    return columns;
}

int expected_records(PlannerInfo *root, const RelOptInfo *rel, List *restrictions)
{
    if (root->limit_tuples <= 0 || root->query_pathkeys != NIL)
        return 0;
    const double records =
        clamp_row_est(root->limit_tuples / std::max(passing_share(root, rel, restrictions), 1e-9));
    return records < INT_MAX ? static_cast<int>(records) : 0;
}

ForeignScan *make_plan(PlannerInfo *root, RelOptInfo *rel, Oid /*relid*/, ForeignPath * /*path*/,
                       List *targets, List *restrictions, Plan *outer_plan)
{
    List *filter = extract_actual_clauses(restrictions, false);
    List *items = lappend(NIL, used_columns(rel, filter));
    items = lappend(items, makeInteger(expected_records(root, rel, restrictions)));
    return make_foreignscan(targets, filter, rel->relid, seek_conditions(root, rel, restrictions),
                            items, NIL, NIL, outer_plan);
}

} // namespace

void add_planning(FdwRoutine &routine)
{
    routine.GetForeignRelSize = estimate_size;
    routine.GetForeignPaths = add_paths;
    routine.GetForeignPlan = make_plan;
    routine.IsForeignScanParallelSafe = [](PlannerInfo *, RelOptInfo *, RangeTblEntry *) {
        return true;
    };
}

} // namespace datahub::fdw
