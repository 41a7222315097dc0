#include "datahub_fdw/source/imported_fields.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"

namespace datahub {
namespace {

std::string stored_name(const client::Field &field)
{
    return client::to_lower(pg::printable(field.name));
}

} // namespace

void store_imported_fields(const std::string &table, const client::Schema &schema)
{
    std::vector<std::string> names(schema.fields.size());
    std::ranges::transform(schema.fields, names.begin(), stored_name);
    pg::query_bookkeeping("INSERT INTO datahub.imported_fields VALUES ($1::regclass::oid, $2)",
                          {table, names});
}

bool was_appended_after_import(Oid table, const client::Field &field)
{
    return !pg::query_bookkeeping(
                "SELECT FROM datahub.imported_fields WHERE source = $1 AND $2 <> ALL (fields)",
                {table, stored_name(field)})
                .empty();
}

} // namespace datahub
