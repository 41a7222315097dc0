#include "datahub_fdw/replay/table_faults.hpp"
#include "datahub_fdw/catalog/error_policy.hpp"
#include "datahub_fdw/pg/scope.hpp"

extern "C" {
#include "access/table.h"
#include "executor/executor.h"
#include "nodes/pathnodes.h"
#include "optimizer/optimizer.h"
#include "rewrite/rowsecurity.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
}

namespace datahub::sync {
namespace {

void evaluate_defaults(const TablePlan &plan)
{
    for (const AttrNumber column : plan.target.columns()) {
        auto *value = reinterpret_cast<Expr *>(plan.target.default_of(column));
        bool isnull = false;
        if (value != nullptr && !contains(plan.filled, column) && !plan.target.is_generated(column))
            ExecEvalExpr(ExecInitExpr(expression_planner(value), nullptr),
                         CreateStandaloneExprContext(), &isnull);
    }
}

void evaluate_conditions(Oid target)
{
    Relation table = table_open(target, AccessShareLock);
    List *conditions = NIL;
    const TupleConstr *constraints = RelationGetDescr(table)->constr;
    for (int i = 0; constraints != nullptr && i < constraints->num_check; i++)
        conditions = lappend(conditions, stringToNode(constraints->check[i].ccbin));
    if (check_enable_rls(target, InvalidOid, true) == RLS_ENABLED) {
        const List *policies = table->rd_rsdesc->policies;
        for (int i = 0; i < list_length(policies); i++) {
            const auto *policy = static_cast<RowSecurityPolicy *>(list_nth(policies, i));
            conditions = lappend(lappend(conditions, policy->qual), policy->with_check_qual);
        }
    }
    // The planner's estimate evaluates all that is stable and reads no column.
    PlannerInfo *root = makeNode(PlannerInfo);
    root->glob = makeNode(PlannerGlobal);
    estimate_expression_value(root, static_cast<Node *>(copyObjectImpl(conditions)));
    table_close(table, NoLock);
}

} // namespace

bool would_fail_for_any_row(const TablePlan &plan, const pg::Error &error)
{
    if (ERRCODE_TO_CATEGORY(error.sqlstate()) == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION)
        return false;
    const std::optional<pg::Error> again = pg::attempt([&] {
        plan.as_writer([&] {
            pg::call([&] {
                PushActiveSnapshot(GetTransactionSnapshot());
                evaluate_defaults(plan);
                evaluate_conditions(plan.target.relid());
                PopActiveSnapshot();
            });
        });
    });
    if (again && is_environmental(*again))
        throw pg::Error(*again);
    return again && again->sqlstate() == error.sqlstate();
}

} // namespace datahub::sync
