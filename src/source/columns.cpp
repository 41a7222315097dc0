// Which column stands for which field: names and types.
#include <array>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/source/source.hpp"
#include "datahub_fdw/value/column_types.hpp"

extern "C" {
#include "catalog/heap.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
}

namespace datahub {
namespace {

using client::FieldType;

constexpr std::array<std::pair<FieldType, Oid>, 12> counterparts = {{
    {FieldType::SmallInt, INT2OID},
    {FieldType::Integer, INT4OID},
    {FieldType::BigInt, INT8OID},
    {FieldType::Float, FLOAT4OID},
    {FieldType::Double, FLOAT8OID},
    {FieldType::Decimal, NUMERICOID},
    {FieldType::String, TEXTOID},
    {FieldType::Boolean, BOOLOID},
    {FieldType::Timestamp, TIMESTAMPTZOID},
    {FieldType::Timestamp, TIMESTAMPOID},
    {FieldType::Json, JSONBOID},
    {FieldType::Json, JSONOID},
}};

} // namespace

std::span<const ReservedColumn> reserved_columns()
{
    static constexpr std::array<ReservedColumn, 6> columns = {{
        {"_data", Origin::Data, "bytea"},
        {"_shard", Origin::Shard, "int4"},
        {"_sequence", Origin::Sequence, "int8"},
        {"_batch_index", Origin::BatchIndex, "int4"},
        {"_system_time", Origin::SystemTime, "timestamptz"},
        {"_attributes", Origin::Attributes, "jsonb"},
    }};
    return columns;
}

Origin origin_of(std::string_view column_name)
{
    for (const ReservedColumn &column : reserved_columns())
        if (client::equal_ignoring_case(column.name, column_name))
            return column.origin;
    return Origin::Field;
}

Oid natural_type(FieldType type)
{
    return value::default_column_type(value::wire_type_of(type));
}

FieldType field_type_for(Oid type)
{
    const Oid base = pg::call([&] { return getBaseType(type); });
    const auto *found = std::ranges::find(counterparts, base, &std::pair<FieldType, Oid>::second);
    return found != counterparts.end() ? found->first : FieldType::String;
}

std::string sql_name_for(std::string_view remote_name, std::string_view suffix)
{
    // Cut as the parser cuts identifiers, so that the whole name still works in a query.
    std::string name = client::to_lower(pg::from_utf8(remote_name));
    name.resize(pg_mbcliplen(name.c_str(), static_cast<int>(name.size()),
                             NAMEDATALEN - 1 - static_cast<int>(suffix.size())));
    return name.append(suffix);
}

std::string column_name_for(const client::Field &field)
{
    const std::string name = sql_name_for(field.name);
    // A topic that has fields has no _data to collide with.
    const bool reserved = origin_of(name) != Origin::Field && origin_of(name) != Origin::Data;
    return reserved || SystemAttributeByName(name.c_str()) != nullptr ? name + "_" : name;
}

std::string column_definition(const client::Field &field)
{
    return column_definition(field, column_name_for(field));
}

std::string column_definition(const client::Field &field, const std::string &name)
{
    const std::string field_name = pg::from_utf8(field.name);
    std::string sql = pg::sql_identifier(name) + " " +
                      pg::call([&] { return format_type_be_qualified(natural_type(field.type)); });
    if (!client::equal_ignoring_case(name, field_name) || origin_of(name) != Origin::Field)
        sql += fmt::format(" OPTIONS (field {})", pg::sql_literal(field_name));
    return field.not_null ? sql + " NOT NULL" : sql;
}

} // namespace datahub
