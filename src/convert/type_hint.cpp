#include "datahub_fdw/convert/type_hint.hpp"
#include "datahub_fdw/pg/text.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "utils/lsyscache.h"
}

namespace datahub::convert {
namespace {

bool is_among(Oid type, std::initializer_list<Oid> types)
{
    return std::ranges::count(types, type) > 0;
}

Oid base_type(Oid type)
{
    return pg::call([&] { return getBaseType(type); });
}

Oid wider_type(Oid column, Oid value)
{
    const auto integers = {Oid{INT2OID}, Oid{INT4OID}, Oid{INT8OID}};
    const auto is_number = [&](Oid type) {
        return is_among(type, integers) || is_among(type, {NUMERICOID, FLOAT4OID, FLOAT8OID});
    };
    if (is_among(column, {INT2OID, INT4OID}) && is_among(value, integers))
        return INT8OID;
    if (is_number(column) && is_number(value))
        return NUMERICOID;
    if (column == TIMEOID && value == INTERVALOID)
        return INTERVALOID;
    if (column == DATEOID && is_among(value, {TIMESTAMPOID, TIMESTAMPTZOID}))
        return TIMESTAMPOID;
    return TEXTOID;
}

} // namespace

std::string change_type_command(Oid table, AttrNumber column, Oid value_type)
{
    const Oid base = base_type(pg::call([&] { return get_atttype(table, column); }));
    const Oid wider = wider_type(base, base_type(value_type));
    const std::string name =
        pg::sql_identifier(pg::call([&] { return get_attname(table, column, false); }));
    std::string command = fmt::format("ALTER TABLE {} ALTER COLUMN {} TYPE {}",
                                      pg::qualified_name(table), name, pg::type_name(wider));
    // The cast from a float would drop its last digits.
    if (wider == NUMERICOID && is_among(base, {FLOAT4OID, FLOAT8OID}))
        command += fmt::format(" USING {}::text::numeric", name);
    return command;
}

std::string change_type_hint(Oid table, AttrNumber column, Oid value_type)
{
    Oid declared = InvalidOid;
    int32 typmod = -1;
    Oid collation = InvalidOid;
    pg::call([&] { get_atttypetypmodcoll(table, column, &declared, &typmod, &collation); });
    if (wider_type(base_type(declared), base_type(value_type)) == declared && typmod < 0)
        return {};
    return fmt::format("The table's owner can give the column a type that holds both the old and "
                       "the new values, which may rewrite the table: {}",
                       change_type_command(table, column, value_type));
}

} // namespace datahub::convert
