#include "datahub_fdw/sync/write/direct/row_security.hpp"

extern "C" {
#include "catalog/partition.h"
#include "rewrite/rowsecurity.h"
}

namespace datahub::sync::direct {
namespace {

constexpr int target_index = 1; // in the range table

// What the rewriter would add to a statement.
struct Additions {
    List *filters = NIL;
    List *checks = NIL;
};

Additions additions_to(CmdType command, Relation target, bool reads_rows)
{
    RangeTblEntry *entry = makeNode(RangeTblEntry);
    entry->rtekind = RTE_RELATION;
    entry->relid = RelationGetRelid(target);
    entry->relkind = target->rd_rel->relkind;

    Query *query = makeNode(Query);
    query->commandType = command;
    query->resultRelation = target_index;
    pg::require_privileges(query, entry, reads_rows ? ACL_SELECT : ACL_NO_RIGHTS);
    if (command == CMD_INSERT && reads_rows) {
        query->onConflict = makeNode(OnConflictExpr);
        query->onConflict->action = ONCONFLICT_UPDATE;
    }

    Additions added;
    bool has_row_security = false;
    bool has_subqueries = false;
    get_row_security_policies(query, entry, target_index, &added.filters, &added.checks,
                              &has_row_security, &has_subqueries);
    return added;
}

List *conditions_of(const List *checks, WCOKind kind)
{
    List *conditions = NIL;
    for (int i = 0; i < list_length(checks); i++)
        if (const auto *check = list_nth_node(WithCheckOption, checks, i); check->kind == kind)
            conditions = lappend(conditions, check->qual);
    return conditions;
}

} // namespace

Policies Policies::of(Relation target, bool reads_rows)
{
    if (!target->rd_rel->relrowsecurity)
        return {};
    // An UPDATE is held to the same conditions as ON CONFLICT DO UPDATE.
    const List *checks = additions_to(CMD_INSERT, target, reads_rows).checks;
    return {.inserted = conditions_of(checks, WCO_RLS_INSERT_CHECK),
            .updatable = conditions_of(checks, WCO_RLS_CONFLICT_CHECK),
            .updated = conditions_of(checks, WCO_RLS_UPDATE_CHECK),
            .deletable = additions_to(CMD_DELETE, target, true).filters};
}

void RowSecurity::prepare(const Policies &policies, Relation target, Relation table, EState *estate)
{
    const auto for_table = [&](List *clauses) {
        clauses = pg::expand_virtual_columns(clauses, target, target_index);
        return table == target ? clauses
                               : map_partition_varattnos(clauses, target_index, table, target);
    };
    estate_ = estate;
    inserted_.clauses = for_table(policies.inserted);
    updatable_.clauses = for_table(policies.updatable);
    updated_.clauses = for_table(policies.updated);
    deletable_.clauses = for_table(policies.deletable);
}

bool RowSecurity::evaluate(Condition &condition, TupleTableSlot *row)
{
    if (condition.state == nullptr)
        condition.state = ExecPrepareQual(condition.clauses, estate_);
    ExprContext *context = GetPerTupleExprContext(estate_);
    context->ecxt_scantuple = row;
    return ExecQual(condition.state, context);
}

} // namespace datahub::sync::direct
