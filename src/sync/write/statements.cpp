#include "datahub_fdw/sync/write/statements.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/text.hpp"

extern "C" {
#include "access/htup_details.h"
#include "catalog/pg_operator.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
}

namespace datahub::sync {
namespace {

// The target is t, and the rows to write are r.
constexpr const char *rows = "pg_catalog.unnest($1) AS r";

std::string column(const Target &target, AttrNumber number)
{
    return pg::sql_identifier(target.column_name(number));
}

std::string column_list(const Target &target, const std::vector<AttrNumber> &numbers,
                        const std::string &prefix = "")
{
    std::vector<std::string> names;
    names.reserve(numbers.size());
    for (const AttrNumber number : numbers)
        names.push_back(prefix + column(target, number));
    return client::join(names);
}

std::string operator_name(Oid oid)
{
    return pg::call([&] {
        HeapTuple tuple = SearchSysCache1(OPEROID, ObjectIdGetDatum(oid));
        if (!HeapTupleIsValid(tuple))
            elog(ERROR, "cache lookup failed for operator %u", oid);
        const auto *form = reinterpret_cast<Form_pg_operator>(GETSTRUCT(tuple));
        const char *name =
            psprintf(" OPERATOR(%s.%s) ", quote_identifier(get_namespace_name(form->oprnamespace)),
                     NameStr(form->oprname));
        ReleaseSysCache(tuple);
        return name;
    });
}

// A domain is cast to its base, or a polymorphic operator such as an enum's would not be found.
std::string key_operand(const Target &target, const char *row, AttrNumber number)
{
    const Oid type = target.column(number)->atttypid;
    const Oid base = pg::call([&] { return getBaseType(type); });
    std::string text = row + ("." + column(target, number));
    if (base != type)
        text.append("::").append(pg::call([&] {
            return format_type_extended(base, -1,
                                        FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
        }));
    return text;
}

std::vector<std::string> key_conditions(const Target &target)
{
    std::vector<std::string> conditions;
    for (const Target::KeyColumn &key : target.key())
        conditions.push_back(key_operand(target, "t", key.number) + operator_name(key.equals) +
                             key_operand(target, "r", key.number));
    return conditions;
}

// Identity columns are integers.
std::vector<std::string> identities_unchanged(const Target &target, const WriteShape &shape,
                                              const std::string &row)
{
    std::vector<std::string> conditions;
    for (const AttrNumber number : shape.immutable)
        conditions.push_back("t." + column(target, number) + " OPERATOR(pg_catalog.=) " + row +
                             "." + column(target, number));
    return conditions;
}

std::string updatable_row(const Target &target, const WriteShape &shape)
{
    std::vector<std::string> conditions = key_conditions(target);
    for (std::string &condition : identities_unchanged(target, shape, "r"))
        conditions.push_back(std::move(condition));
    return client::join(conditions, " AND ");
}

// With nothing else to set, an update that someone watches sets a key column to itself.
std::vector<AttrNumber> columns_to_set(const Target &target, const WriteShape &shape)
{
    if (!shape.overwritten.empty() ||
        (target.relation()->trigdesc == nullptr && shape.immutable.empty()))
        return shape.overwritten;
    for (const Target::KeyColumn &key : target.key()) {
        const Form_pg_attribute form = target.column(key.number);
        if (form->attidentity != ATTRIBUTE_IDENTITY_ALWAYS && form->attgenerated == '\0')
            return {key.number};
    }
    return {};
}

std::string conflict_action(const Target &target, const WriteShape &shape, Action action)
{
    std::vector<std::string> assignments;
    for (const AttrNumber number : columns_to_set(target, shape))
        assignments.push_back(column(target, number) + " = excluded." + column(target, number));
    if (action == Action::InsertIfAbsent || assignments.empty())
        return "DO NOTHING";

    std::string text = "DO UPDATE SET " + client::join(assignments);
    if (!shape.immutable.empty())
        text += " WHERE datahub.require_same_identity(" +
                client::join(identities_unchanged(target, shape, "excluded"), " AND ") + ")";
    return text;
}

} // namespace

std::string insert_statement(const Target &target, const WriteShape &shape, Action action)
{
    std::string text = "INSERT INTO " + target.name() + " AS t (" +
                       column_list(target, shape.filled) + ") OVERRIDING SYSTEM VALUE SELECT " +
                       column_list(target, shape.filled, "r.") + " FROM " + rows;
    if (action == Action::Append)
        return text;
    std::vector<AttrNumber> key;
    for (const Target::KeyColumn &part : target.key())
        key.push_back(part.number);
    return text + " ON CONFLICT (" + column_list(target, key) + ") " +
           conflict_action(target, shape, action);
}

std::string delete_statement(const Target &target)
{
    return "DELETE FROM " + target.name() + " AS t USING " + rows + " WHERE " +
           client::join(key_conditions(target), " AND ");
}

std::string update_statement(const Target &target, const WriteShape &shape)
{
    std::vector<std::string> assignments;
    for (const AttrNumber number : columns_to_set(target, shape))
        assignments.push_back(column(target, number) + " = " +
                              (std::ranges::binary_search(shape.filled, number)
                                   ? "r." + column(target, number)
                                   : "DEFAULT"));
    if (assignments.empty())
        return "";
    return "UPDATE " + target.name() + " AS t SET " + client::join(assignments) + " FROM " + rows +
           " WHERE " + updatable_row(target, shape);
}

std::string lookup_statement(const Target &target, const WriteShape &shape)
{
    return "SELECT FROM " + target.name() + " AS t, " + rows + " WHERE " +
           updatable_row(target, shape);
}

std::string delete_by_list_statement(const Target &target)
{
    const Target::KeyColumn &key = target.key().front();
    return "DELETE FROM " + target.name() + " AS t WHERE " + key_operand(target, "t", key.number) +
           operator_name(key.equals) + "ANY ($1)";
}

} // namespace datahub::sync
