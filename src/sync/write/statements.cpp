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

// Identity columns are integers.
std::vector<std::string> identities_unchanged(const Target &target, const Write &write,
                                              const char *row)
{
    std::vector<std::string> conditions;
    for (const AttrNumber number : write.immutable)
        conditions.push_back(
            fmt::format("t.{0} OPERATOR(pg_catalog.=) {1}.{0}", column(target, number), row));
    return conditions;
}

std::string finds_row(const Target &target, const Write &write)
{
    std::vector<std::string> conditions = identities_unchanged(target, write, "r");
    for (const Target::KeyColumn &key : target.key())
        conditions.push_back(key_operand(target, "t", key.number) + operator_name(key.equals) +
                             key_operand(target, "r", key.number));
    return client::join(conditions, " AND ");
}

std::string assignments(const Target &target, const Write &write)
{
    std::vector<std::string> items;
    for (const AttrNumber number : write.updated) {
        const char *pattern = write.kind == Write::Kind::Upsert ? "{0} = excluded.{0}"
                              : contains(write.filled, number)  ? "{0} = r.{0}"
                                                                : "{0} = DEFAULT";
        items.push_back(fmt::format(fmt::runtime(pattern), column(target, number)));
    }
    return client::join(items);
}

std::string insert_statement(const Target &target, const Write &write)
{
    return fmt::format("INSERT INTO {} AS t ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {}",
                       target.name(), column_list(target, write.filled),
                       column_list(target, write.filled, "r."), rows);
}

std::string conflict_clause(const Target &target, const Write &write)
{
    std::vector<AttrNumber> key;
    for (const Target::KeyColumn &part : target.key())
        key.push_back(part.number);
    std::string text = fmt::format(" ON CONFLICT ({}) DO ", column_list(target, key));
    if (write.updated.empty())
        return text + "NOTHING";
    text += "UPDATE SET " + assignments(target, write);
    if (!write.immutable.empty())
        text += fmt::format(" WHERE datahub.require_same_identity({})",
                            client::join(identities_unchanged(target, write, "excluded"), " AND "));
    return text;
}

} // namespace

std::string write_statement(const Target &target, const Write &write)
{
    switch (write.kind) {
    case Write::Kind::Insert:
        return insert_statement(target, write);
    case Write::Kind::Upsert:
        return insert_statement(target, write) + conflict_clause(target, write);
    case Write::Kind::Update:
        return fmt::format("UPDATE {} AS t SET {} FROM {} WHERE {}", target.name(),
                           assignments(target, write), rows, finds_row(target, write));
    default:
        return fmt::format("DELETE FROM {} AS t USING {} WHERE {}", target.name(), rows,
                           finds_row(target, write));
    }
}

std::string lookup_statement(const Target &target, const Write &write)
{
    return fmt::format("SELECT FROM {} AS t, {} WHERE {}", target.name(), rows,
                       finds_row(target, write));
}

std::string delete_by_list_statement(const Target &target)
{
    const Target::KeyColumn &key = target.key().front();
    return fmt::format("DELETE FROM {} AS t WHERE {}{}ANY ($1)", target.name(),
                       key_operand(target, "t", key.number), operator_name(key.equals));
}

} // namespace datahub::sync
