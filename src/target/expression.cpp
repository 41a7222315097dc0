#include "datahub_fdw/target/expression.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"

extern "C" {
#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"
}

namespace datahub::sync {
namespace {

// What a stored expression calls the source's whole row, so that it survives a rename.
constexpr const char *stored_alias = "source";

struct NamedValue {
    const char *name;
    Oid type;
};
constexpr NamedValue change_values[change_value_count] = {{"_operation", TEXTOID},
                                                          {"_source_database", TEXTOID},
                                                          {"_source_table", TEXTOID},
                                                          {"_event_time", TIMESTAMPTZOID},
                                                          {"_row", JSONBOID}};

// The parser calls this after it has looked among the source's columns, which therefore win.
Node *resolve_change_value(ParseState *, ColumnRef *reference, Node *column)
{
    Node *name = static_cast<Node *>(linitial(reference->fields));
    if (column != nullptr || list_length(reference->fields) != 1 || !IsA(name, String))
        return nullptr;
    for (int i = 0; i < change_value_count; i++) {
        if (strcmp(strVal(name), change_values[i].name) != 0)
            continue;
        Param *param = makeNode(Param);
        param->paramkind = PARAM_EXTERN;
        param->paramid = i + 1;
        param->paramtype = change_values[i].type;
        param->paramtypmod = -1;
        param->paramcollid = get_typcollation(param->paramtype);
        param->location = reference->location;
        return reinterpret_cast<Node *>(param);
    }
    return nullptr;
}

// PostgreSQL prints a Param as $n, and quotes everything else that has a dollar sign.
std::string name_change_values(std::string_view deparsed)
{
    std::string text;
    char quote = '\0';
    for (size_t i = 0; i < deparsed.size(); i++) {
        const char c = deparsed[i];
        if (quote == '\0' && c == '$') {
            text += change_values[deparsed[++i] - '1'].name;
            continue;
        }
        if (c == quote)
            quote = '\0';
        else if (quote == '\0' && (c == '\'' || c == '"'))
            quote = c;
        text += c;
    }
    return text;
}

bool is_row(void *node)
{
    return IsA(node, Param) && castNode(Param, node)->paramid == static_cast<int>(ChangeValue::Row);
}

// The constant in an operator such as ->> or #> on _row, or in a subscript of it; or else null.
const char *member_taken_by(Node *node)
{
    constexpr Oid lookups[] = {F_JSONB_OBJECT_FIELD, F_JSONB_OBJECT_FIELD_TEXT, F_JSONB_EXISTS,
                               F_JSONB_EXTRACT_PATH, F_JSONB_EXTRACT_PATH_TEXT};
    void *key = nullptr;
    if (IsA(node, OpExpr) && std::ranges::count(lookups, castNode(OpExpr, node)->opfuncid) > 0 &&
        is_row(linitial(castNode(OpExpr, node)->args)))
        key = lsecond(castNode(OpExpr, node)->args);
    if (IsA(node, SubscriptingRef) && is_row(castNode(SubscriptingRef, node)->refexpr))
        key = linitial(castNode(SubscriptingRef, node)->refupperindexpr);
    if (key == nullptr || !IsA(key, Const))
        return nullptr;

    const Const &constant = *castNode(Const, key);
    Datum name = constant.constvalue;
    bool isnull = constant.constisnull;
    if (int first = 1; !isnull && constant.consttype == TEXTARRAYOID)
        name = array_get_element(name, 1, &first, -1, -1, false, TYPALIGN_INT, &isnull);
    return isnull || constant.consttype == INT4OID ? nullptr : TextDatumGetCString(name);
}

using Visitor = std::function<void(Node *)>;

bool visit_nodes(Node *node, void *visitor)
{
    if (node == nullptr)
        return false;
    (*static_cast<Visitor *>(visitor))(node);
    return pg::walk_expression(node, visit_nodes, visitor);
}

void for_each_node(Expr *expression, Visitor visitor)
{
    pg::call([&] { visit_nodes(reinterpret_cast<Node *>(expression), &visitor); });
}

// Points an error's cursor into the expression, and not into the statement that holds it.
void place_error(void *text)
{
    if (const int position = geterrposition(); position > 0) {
        errposition(0);
        internalerrposition(position);
        internalerrquery(static_cast<const char *>(text));
    }
    errcontext("filter or mapping expression %s", static_cast<const char *>(text));
}

// Only a select list can have one, so transformExpr does not expect it.
bool is_bare_star(Node *node)
{
    return IsA(node, ColumnRef) && IsA(linitial(castNode(ColumnRef, node)->fields), A_Star);
}

Node *raw_expression(const char *text)
{
    // This grammar is that of SELECT without the keyword.
    auto *statement = linitial_node(RawStmt, raw_parser(text, RAW_PARSE_PLPGSQL_EXPR));
    auto *select = castNode(SelectStmt, statement->stmt);
    auto *bare = makeNode(SelectStmt);
    bare->targetList = select->targetList;
    if (list_length(select->targetList) != 1 || !equal(select, bare) ||
        linitial_node(ResTarget, select->targetList)->name != nullptr ||
        is_bare_star(linitial_node(ResTarget, select->targetList)->val))
        ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("expected exactly one expression"),
                errhint("Give an expression over the source's columns, with no AS, FROM or WHERE, "
                        "or NULL to unset the key."));
    return linitial_node(ResTarget, select->targetList)->val;
}

Bitmapset *columns_read(Node *expression)
{
    Bitmapset *columns = nullptr;
    pull_varattnos(expression, 1, &columns);
    return columns;
}

Node *analyze(const char *text, Oid source, Alias *alias, bool is_condition)
{
    ErrorContextCallback callback{error_context_stack, place_error, const_cast<char *>(text)};
    error_context_stack = &callback;

    ParseState *state = make_parsestate(nullptr);
    state->p_sourcetext = text;
    state->p_post_columnref_hook = resolve_change_value;
    Relation relation = table_open(source, AccessShareLock);
    addNSItemToQuery(
        state, addRangeTableEntryForRelation(state, relation, AccessShareLock, alias, false, false),
        false, true, true);
    Node *expression = transformExpr(state, raw_expression(text), EXPR_KIND_SELECT_TARGET);
    if (state->p_hasSubLinks || state->p_hasAggs || state->p_hasWindowFuncs ||
        state->p_hasTargetSRFs)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("subqueries, aggregates, window functions and set-returning functions are "
                       "not allowed here"),
                errdetail("The expression is evaluated for each record alone."),
                errhint("To look something up, call a function that does."));
    const int lowest = bms_next_member(columns_read(expression), -1);
    if (lowest >= 0 && lowest + FirstLowInvalidHeapAttributeNumber < 0)
        ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
                errmsg("system columns are not allowed here"),
                errhint("A record is identified by _shard, _sequence and _batch_index."));
    if (is_condition)
        expression = coerce_to_boolean(state, expression, "filter");
    assign_expr_collations(state, expression);
    table_close(relation, NoLock);
    free_parsestate(state);

    error_context_stack = callback.previous;
    return expression;
}

// The settings under which a stored expression is written and read.
void in_stored_dialect(const std::function<void()> &body)
{
    pg::with_settings({pg::pinned_search_path,
                       {"standard_conforming_strings", "on"},
                       {"transform_null_equals", "off"},
                       {"quote_all_identifiers", "off"}},
                      body);
}

Node *parse_stored(const std::string &text, Oid source, bool is_condition)
{
    Node *expression = nullptr;
    in_stored_dialect([&] {
        expression = pg::call([&] {
            return analyze(text.c_str(), source, makeAlias(stored_alias, NIL), is_condition);
        });
    });
    return expression;
}

struct Dependencies {
    List *functions = NIL; // except built-in ones
    bool temporary = false;
};

bool note_function(Oid function, void *context)
{
    auto *found = static_cast<Dependencies *>(context);
    if (function >= FirstNormalObjectId)
        found->functions = lappend_oid(found->functions, function);
    found->temporary |= isAnyTempNamespace(get_func_namespace(function));
    return false;
}

bool find_dependencies(Node *node, void *context)
{
    if (node == nullptr)
        return false;
    check_functions_in_node(node, note_function, context);
    if (!IsA(node, List) && !IsA(node, CaseWhen)) {
        HeapTuple type = SearchSysCache1(TYPEOID, ObjectIdGetDatum(exprType(node)));
        if (HeapTupleIsValid(type)) {
            static_cast<Dependencies *>(context)->temporary |=
                isAnyTempNamespace(reinterpret_cast<Form_pg_type>(GETSTRUCT(type))->typnamespace);
            ReleaseSysCache(type);
        }
    }
    return pg::walk_expression(node, find_dependencies, context);
}

// C functions that are not immutable make UUIDs and the like, and read no table.
bool function_may_run_queries(Oid function, void *)
{
    if (function < FirstNormalObjectId)
        return false;
    HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
    if (!HeapTupleIsValid(tuple))
        return true;
    const auto *form = reinterpret_cast<Form_pg_proc>(GETSTRUCT(tuple));
    const bool may = form->provolatile != PROVOLATILE_IMMUTABLE && form->prolang != ClanguageId;
    ReleaseSysCache(tuple);
    return may;
}

bool node_may_run_queries(Node *node, void *)
{
    return node != nullptr && (check_functions_in_node(node, function_may_run_queries, nullptr) ||
                               pg::walk_expression(node, node_may_run_queries, nullptr));
}

Dependencies dependencies_of(Node *expression)
{
    Dependencies found;
    pg::call([&] { find_dependencies(expression, &found); });
    return found;
}

} // namespace

Oid type_of(ChangeValue value)
{
    return change_values[static_cast<int>(value) - 1].type;
}

std::vector<ChangeValue> change_values_read(Expr *expression)
{
    std::vector<ChangeValue> values;
    for_each_node(expression, [&](Node *node) {
        if (IsA(node, Param))
            values.push_back(static_cast<ChangeValue>(castNode(Param, node)->paramid));
    });
    return values;
}

RowUse use_of_row(Expr *expression)
{
    std::vector<std::string> names;
    size_t uses = 0;
    for_each_node(expression, [&](Node *node) {
        uses += is_row(node);
        if (const char *name = member_taken_by(node))
            names.emplace_back(name);
    });
    return {names, uses != names.size()};
}

void check_syntax(const std::string &text)
{
    pg::call([&] {
        ErrorContextCallback callback{error_context_stack, place_error,
                                      const_cast<char *>(text.c_str())};
        error_context_stack = &callback;
        raw_expression(text.c_str());
        error_context_stack = callback.previous;
    });
}

std::string normalize_expression(const std::string &text, Oid source)
{
    Node *typed = pg::call([&] { return analyze(text.c_str(), source, nullptr, false); });
    const Dependencies meant = dependencies_of(typed);
    if (meant.temporary)
        throw pg::Error(ERRCODE_FEATURE_NOT_SUPPORTED,
                        fmt::format("expression {} uses a temporary object", text))
            .hint("The sync outlives this session: create the object in an ordinary schema.");

    std::string stored;
    in_stored_dialect([&] {
        stored = pg::call([&] {
            return deparse_expression(typed, deparse_context_for(stored_alias, source), false,
                                      false);
        });
    });

    stored = name_change_values(stored);

    // NULLIF, IS DISTINCT FROM and CASE have no way to name the schema of their operator.
    const Dependencies kept = dependencies_of(parse_stored(stored, source, false));
    if (pg::call([&] { return list_difference_oid(meant.functions, kept.functions); }) != NIL)
        throw pg::Error(ERRCODE_FEATURE_NOT_SUPPORTED,
                        fmt::format("expression {} depends on the search path", text))
            .hint("Write its comparisons with plain operators, not with NULLIF, IS DISTINCT FROM "
                  "or CASE value WHEN.");
    return stored;
}

Expr *parse_expression(const std::string &text, Oid source)
{
    return reinterpret_cast<Expr *>(parse_stored(text, source, false));
}

Expr *parse_condition(const std::string &text, Oid source)
{
    return reinterpret_cast<Expr *>(parse_stored(text, source, true));
}

Oid type_of(Expr *expression)
{
    return pg::call([&] { return exprType(reinterpret_cast<Node *>(expression)); });
}

Expr *convert_expression(Expr *expression, Oid type, int32 typmod)
{
    return pg::call([&] {
        auto *node = reinterpret_cast<Node *>(expression);
        const Oid from = exprType(node);
        const CoercionContext rules =
            TypeCategory(from) == TYPCATEGORY_STRING ? COERCION_PLPGSQL : COERCION_ASSIGNMENT;
        node = coerce_to_target_type(nullptr, node, from, type, typmod, rules, COERCE_IMPLICIT_CAST,
                                     -1);
        if (node != nullptr)
            assign_expr_collations(make_parsestate(nullptr), node);
        return reinterpret_cast<Expr *>(node);
    });
}

bool may_run_queries(Node *expression)
{
    return node_may_run_queries(expression, nullptr);
}

bool varies_between_calls(Expr *expression)
{
    bool varies = contain_volatile_functions(reinterpret_cast<Node *>(expression));
    for_each_node(expression, [&](Node *node) {
        varies |= IsA(node, SQLValueFunction) ||
                  (IsA(node, FuncExpr) && castNode(FuncExpr, node)->args == NIL &&
                   contain_mutable_functions(node));
    });
    return varies;
}

bool checks_may_run_queries(TupleDesc table)
{
    for (int i = 0; table->constr != nullptr && i < table->constr->num_check; i++)
        if (may_run_queries(static_cast<Node *>(stringToNode(table->constr->check[i].ccbin))))
            return true;
    return false;
}

bool reads_column(Expr *expression, AttrNumber column)
{
    return pg::call([&] {
        const Bitmapset *columns = columns_read(reinterpret_cast<Node *>(expression));
        return bms_is_member(column - FirstLowInvalidHeapAttributeNumber, columns) ||
               bms_is_member(0 - FirstLowInvalidHeapAttributeNumber, columns);
    });
}

} // namespace datahub::sync
