// The SQL expressions of `filter` and `mapping`, over the columns of a sync's source.
#pragma once

#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "access/tupdesc.h"
#include "nodes/primnodes.h"
}

namespace datahub::sync {

// What an expression can read besides the source's columns. Each is the Param of that number.
enum class ChangeValue { Operation = 1, SourceDatabase, SourceTable, EventTime, Row };
inline constexpr int change_value_count = static_cast<int>(ChangeValue::Row);
Oid type_of(ChangeValue value);
std::vector<ChangeValue> change_values_read(Expr *expression);

// What an expression reads of _row.
struct RowUse {
    std::vector<std::string> names; // as in _row ->> 'total'
    bool reads_all;                 // it also uses _row in another way
};
RowUse use_of_row(Expr *expression);

// All that can be checked without a source.
void check_syntax(const std::string &text);

// Checks an expression as the user typed it, and spells it so that it means the same under any
// search path. The caller holds a lock on the source.
std::string normalize_expression(const std::string &text, Oid source);

// Parses what normalize_expression returned. Vars have varno 1.
Expr *parse_expression(const std::string &text, Oid source);
Expr *parse_condition(const std::string &text, Oid source);

Oid type_of(Expr *expression);

// By assignment cast, or through the type's input function from a string. Null if neither serves.
Expr *convert_expression(Expr *expression, Oid type, int32 typmod);

// Whether the expression reads the column, by name or as part of the whole row.
bool reads_column(Expr *expression, AttrNumber column);

// Whether it calls a user's function that could look at the target, and so tell how changes are
// grouped. Use these inside pg::call.
bool may_run_queries(Node *expression);
// Whether it calls a volatile function, or one such as now() that has no arguments.
bool varies_between_calls(Expr *expression);
bool checks_may_run_queries(TupleDesc table);

} // namespace datahub::sync
