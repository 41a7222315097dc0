// Picks out the conditions that a scan can seek by, and evaluates them to sets of intervals.
#include <algorithm>

#include "datahub_fdw/fdw/seek.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/list.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/value/ticks.hpp"

extern "C" {
#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"
}

namespace datahub::fdw {
namespace {

constexpr Interval everything{};
constexpr Interval nothing{1, 0};

Intervals complement(const Intervals &intervals)
{
    Intervals gaps;
    Interval rest;
    for (const Interval &next : intervals) {
        if (next.low > rest.low)
            gaps.push_back({rest.low, next.low - 1});
        if (next.high == rest.high)
            return gaps;
        rest.low = next.high + 1;
    }
    gaps.push_back(rest);
    return gaps;
}

// `column operator argument`, where the argument may be ANY or ALL of an array.
struct Comparison {
    Oid operator_id = InvalidOid;
    Node *column = nullptr;
    Node *argument = nullptr;
    bool array = false;
    bool all = false;
};

Comparison as_comparison(const Expr *expression)
{
    const auto sides = [](Oid operator_id, List *arguments, bool array, bool all) {
        if (list_length(arguments) != 2)
            return Comparison{};
        return Comparison{operator_id, static_cast<Node *>(linitial(arguments)),
                          static_cast<Node *>(lsecond(arguments)), array, all};
    };
    if (const auto *plain = reinterpret_cast<const OpExpr *>(expression); IsA(expression, OpExpr))
        return sides(plain->opno, plain->args, false, false);
    if (const auto *each = reinterpret_cast<const ScalarArrayOpExpr *>(expression);
        IsA(expression, ScalarArrayOpExpr))
        return sides(each->opno, each->args, true, !each->useOr);
    return {};
}

// A B-tree strategy that any of the values must meet, or, if it is negative, that none may meet:
// <> is "not =", and > ALL is "not <= ANY". 0 if there is none.
int strategy_of(const Comparison &comparison)
{
    const Oid family =
        lookup_type_cache(exprType(comparison.column), TYPECACHE_BTREE_OPFAMILY)->btree_opf;
    const int direct = get_op_opfamily_strategy(comparison.operator_id, family);
    if (comparison.array ? !comparison.all : direct != 0)
        return direct;
    return -get_op_opfamily_strategy(get_negator(comparison.operator_id), family);
}

Oid argument_type(const Comparison &comparison)
{
    Oid left = InvalidOid;
    Oid right = InvalidOid;
    op_input_types(comparison.operator_id, &left, &right);
    return right;
}

bool is_integer(Oid type)
{
    return type == INT2OID || type == INT4OID || type == INT8OID;
}

bool is_time(Oid type)
{
    return type == TIMESTAMPTZOID || type == TIMESTAMPOID || type == DATEOID;
}

Expr *seek_comparison(PlannerInfo *root, const RelOptInfo *rel, const Source &source, Expr *clause)
{
    Comparison comparison = as_comparison(clause);
    if (!comparison.array &&
        sought_column(rel->relid, source, comparison.argument) != Origin::Field &&
        get_commutator(comparison.operator_id) != InvalidOid) {
        clause = static_cast<Expr *>(copyObjectImpl(clause));
        CommuteOpExpr(reinterpret_cast<OpExpr *>(clause));
        comparison = as_comparison(clause);
    }
    const bool usable =
        sought_column(rel->relid, source, comparison.column) != Origin::Field &&
        strategy_of(comparison) != 0 &&
        (is_integer(argument_type(comparison)) || is_time(argument_type(comparison))) &&
        !bms_is_member(static_cast<int>(rel->relid), pull_varnos(root, comparison.argument)) &&
        !contain_volatile_functions(comparison.argument) && !contain_subplans(comparison.argument);
    return usable ? clause : nullptr;
}

// An integer, or microseconds since 2000. A time out of range becomes an infinity.
int64 number_of(Datum value, Oid type)
{
    int overflow = 0;
    switch (type) {
    case INT2OID:
        return DatumGetInt16(value);
    case INT4OID:
        return DatumGetInt32(value);
    case DATEOID:
        return date2timestamptz_opt_overflow(DatumGetDateADT(value), &overflow);
    case TIMESTAMPOID:
        return timestamp2timestamptz_opt_overflow(DatumGetTimestamp(value), &overflow);
    default:
        return DatumGetInt64(value);
    }
}

// The numbers that an argument holds, without its NULLs.
std::span<const int64> numbers_of(Datum value, Oid type, bool array)
{
    Datum *elements = &value;
    bool *nulls = nullptr;
    int count = 1;
    if (array) {
        const TypeCacheEntry *element = lookup_type_cache(type, 0);
        deconstruct_array(DatumGetArrayTypeP(value), type, element->typlen, element->typbyval,
                          element->typalign, &elements, &nulls, &count);
    }
    auto *numbers = static_cast<int64 *>(palloc(count * sizeof(int64)));
    size_t size = 0;
    for (int i = 0; i < count; ++i)
        if (nulls == nullptr || !nulls[i])
            numbers[size++] = number_of(elements[i], type);
    return {numbers, size};
}

Interval matching(int strategy, int64 value)
{
    switch (strategy) {
    case BTLessStrategyNumber:
        return value == everything.low ? nothing : Interval{everything.low, value - 1};
    case BTLessEqualStrategyNumber:
        return {everything.low, value};
    case BTGreaterEqualStrategyNumber:
        return {value, everything.high};
    case BTGreaterStrategyNumber:
        return value == everything.high ? nothing : Interval{value + 1, everything.high};
    default:
        return {value, value};
    }
}

// The system times that lie within an interval of timestamptz.
Interval whole_milliseconds(Interval microseconds)
{
    constexpr int64 gap = value::epoch_gap_microseconds / 1000;
    const int64 ceiling =
        value::floor_divide(microseconds.low, 1000) + (microseconds.low % 1000 != 0 ? 1 : 0);
    return {ceiling + gap, value::floor_divide(microseconds.high, 1000) + gap};
}

// Collects the parameters that other nodes of the plan set.
bool find_plan_parameters(Node *node, void *found)
{
    if (node == nullptr)
        return false;
    if (IsA(node, Param) && castNode(Param, node)->paramkind == PARAM_EXEC)
        *static_cast<List **>(found) = lappend(*static_cast<List **>(found), node);
    return pg::walk_expression(node, find_plan_parameters, found);
}

List *plan_parameters(Node *expression)
{
    List *found = NIL;
    find_plan_parameters(expression, static_cast<void *>(&found));
    return found;
}

} // namespace

Intervals unite(std::vector<Interval> intervals, uint64_t bridged)
{
    std::erase_if(intervals, [](const Interval &each) { return each.low > each.high; });
    std::ranges::sort(intervals, {}, &Interval::low);

    Intervals united;
    const auto within_reach = [&](int64_t low) {
        const int64_t high = united.back().high;
        return low <= high || static_cast<uint64_t>(low) - static_cast<uint64_t>(high) <= bridged;
    };
    for (const Interval &next : intervals) {
        if (!united.empty() && within_reach(next.low))
            united.back().high = std::max(united.back().high, next.high);
        else
            united.push_back(next);
    }
    return united;
}

Intervals intersect(const Intervals &a, const Intervals &b)
{
    Intervals common;
    for (auto x = a.begin(), y = b.begin(); x != a.end() && y != b.end();) {
        const Interval overlap{std::max(x->low, y->low), std::min(x->high, y->high)};
        if (overlap.low <= overlap.high)
            common.push_back(overlap);
        ++(x->high < y->high ? x : y);
    }
    return common;
}

bool contains(const Intervals &intervals, int64_t value)
{
    const auto found = std::ranges::lower_bound(intervals, value, {}, &Interval::high);
    return found != intervals.end() && found->low <= value;
}

Origin sought_column(Index rel, const Source &source, const Node *expression)
{
    if (expression == nullptr || !IsA(expression, Var))
        return Origin::Field;
    const auto *var = reinterpret_cast<const Var *>(expression);
    const auto column = std::ranges::find(source.columns, var->varattno, &SourceColumn::attnum);
    if (static_cast<Index>(var->varno) != rel || var->varlevelsup != 0 ||
        column == source.columns.end())
        return Origin::Field;

    if (column->origin == Origin::Shard || column->origin == Origin::Sequence)
        return is_integer(column->type) ? column->origin : Origin::Field;
    // Fewer than three places would round the milliseconds.
    const bool exact =
        column->type == TIMESTAMPTZOID && (column->typmod < 0 || column->typmod >= 3);
    return column->origin == Origin::SystemTime && exact ? column->origin : Origin::Field;
}

Origin compared_column(Index rel, const Source &source, const Expr *condition)
{
    return sought_column(rel, source, as_comparison(condition).column);
}

Expr *seek_condition(PlannerInfo *root, const RelOptInfo *rel, const Source &source, Expr *clause)
{
    if (!is_andclause(clause) && !is_orclause(clause))
        return seek_comparison(root, rel, source, clause);

    check_stack_depth();
    const BoolExpr *junction = castNode(BoolExpr, clause);
    List *parts = NIL;
    for (Expr *argument : pg::items<Expr>(junction->args)) {
        if (Expr *part = seek_condition(root, rel, source, argument))
            parts = lappend(parts, part);
        else if (junction->boolop == OR_EXPR)
            return nullptr;
    }
    if (list_length(parts) > 1)
        return makeBoolExpr(junction->boolop, parts, -1);
    return parts == NIL ? nullptr : static_cast<Expr *>(linitial(parts));
}

Seek::Seek(List *conditions, const Source &source, ForeignScanState *scan) : scan_(scan)
{
    for (Expr *condition : pg::items<Expr>(conditions))
        all_.parts.push_back(compile(condition, source));
}

Seek::Condition Seek::compile(Expr *expression, const Source &source) const
{
    Condition condition;
    if (IsA(expression, BoolExpr)) {
        pg::call([] { check_stack_depth(); });
        condition.any_part = is_orclause(expression);
        for (Expr *part : pg::items<Expr>(castNode(BoolExpr, expression)->args))
            condition.parts.push_back(compile(part, source));
        return condition;
    }
    const Comparison comparison = as_comparison(expression);
    const Index rel = castNode(ForeignScan, scan_->ss.ps.plan)->scan.scanrelid;
    condition.column = sought_column(rel, source, comparison.column);
    condition.array = comparison.array;
    pg::call([&] {
        condition.strategy = strategy_of(comparison);
        condition.argument_type = argument_type(comparison);
        condition.needs_running_plan = plan_parameters(comparison.argument) != NIL ||
                                       contain_mutable_functions(comparison.argument);
        condition.argument =
            ExecInitExpr(reinterpret_cast<Expr *>(comparison.argument), &scan_->ss.ps);
    });
    return condition;
}

void Seek::evaluate(bool plan_is_running)
{
    const pg::UseMemory memory(scan_->ss.ps.ps_ExprContext->ecxt_per_tuple_memory);
    evaluate(all_, plan_is_running);
}

void Seek::evaluate(Condition &condition, bool plan_is_running) const
{
    for (Condition &part : condition.parts)
        evaluate(part, plan_is_running);
    if (condition.argument == nullptr)
        return;
    if (condition.needs_running_plan && !plan_is_running) {
        condition.values = {everything};
        return;
    }

    bool isnull = false;
    const std::span<const int64> numbers = pg::call([&] {
        const Datum value = ExecEvalExpr(condition.argument, scan_->ss.ps.ps_ExprContext, &isnull);
        return isnull ? std::span<const int64>()
                      : numbers_of(value, condition.argument_type, condition.array);
    });
    std::vector<Interval> values;
    for (const int64 number : numbers) {
        const Interval interval = matching(std::abs(condition.strategy), number);
        values.push_back(condition.column == Origin::SystemTime ? whole_milliseconds(interval)
                                                                : interval);
    }
    condition.values = unite(std::move(values));
    if (condition.strategy < 0 && !isnull)
        condition.values = complement(condition.values);
}

Intervals Seek::allowed(Origin column, std::optional<int> shard) const
{
    return allowed(all_, column, shard);
}

Intervals Seek::allowed(const Condition &condition, Origin column, std::optional<int> shard)
{
    if (condition.argument != nullptr) {
        if (condition.column == column)
            return condition.values;
        const bool in_vain = condition.column == Origin::Shard && shard
                                 ? !contains(condition.values, *shard)
                                 : condition.values.empty();
        return in_vain ? Intervals{} : Intervals{everything};
    }

    Intervals result = condition.any_part ? Intervals{} : Intervals{everything};
    for (const Condition &part : condition.parts) {
        const Intervals values = allowed(part, column, shard);
        if (condition.any_part)
            result.insert(result.end(), values.begin(), values.end());
        else
            result = intersect(result, values);
    }
    return unite(std::move(result));
}

std::string describe_seek(List *conditions, List *context)
{
    return pg::call([&] {
        // A wrapper is not told the nodes above it, so it can only show their values as $n.
        auto *copy = static_cast<Node *>(copyObjectImpl(make_ands_explicit(conditions)));
        for (Param *parameter : pg::items<Param>(plan_parameters(copy)))
            parameter->paramkind = PARAM_EXTERN;
        return deparse_expression(copy, context, false, false);
    });
}

} // namespace datahub::fdw
