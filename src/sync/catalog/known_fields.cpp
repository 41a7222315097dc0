#include "datahub_fdw/sync/catalog/known_fields.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"

namespace datahub::sync {

std::string comparable(const std::string &field)
{
    return client::to_lower(pg::printable(field));
}

std::optional<std::vector<std::string>> load_known_fields(SyncId id)
{
    const auto rows = pg::query_bookkeeping(
        "SELECT field FROM datahub.syncs LEFT JOIN unnest(known_fields) AS field ON true"
        " WHERE id = $1 AND known_fields IS NOT NULL",
        {id});
    if (rows.empty())
        return std::nullopt;
    std::vector<std::string> fields;
    for (const pg::ResultRow &row : rows)
        if (auto field = row.nullable<std::string>(0))
            fields.push_back(std::move(*field));
    return fields;
}

void store_known_fields(SyncId id, const std::vector<std::string> &fields)
{
    pg::query_bookkeeping("UPDATE datahub.syncs SET known_fields = $2 WHERE id = $1", {id, fields});
}

void forget_known_fields(SyncId id)
{
    pg::query_bookkeeping("UPDATE datahub.syncs SET known_fields = NULL WHERE id = $1", {id});
}

bool is_new_field(SyncId id, const std::string &field)
{
    const auto known = load_known_fields(id);
    return known && std::ranges::count(*known, comparable(field)) == 0;
}

} // namespace datahub::sync
