#include "datahub_fdw/sync/catalog/stored_properties.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/catalog/mirror_table.hpp"

extern "C" {
#include "utils/inval.h"
}

namespace datahub::sync {
namespace {

// Those that a target of a mirror can set for itself.
constexpr std::string_view keys_of_a_target[] = {
    "apply_as",        "upsert_mode",    "columns",      "new_fields",  "key",    "on_delete",
    "deleted_column",  "version_column", "keep_on_null", "on_truncate", "filter", "mapping",
    "binary_encoding", "zero_dates",     "date_order",   "invalid_text"};

// `table` is the one that the property is set on, if any.
void apply_stored(const std::string &key, const std::string &value, Oid table,
                  Properties &properties)
{
    // These were checked when they were set, perhaps by an older version with laxer rules.
    if (key == "timezone")
        properties.timezone = value;
    else if (key == "start_at")
        properties.start_at = value;
    else
        parse_property(find_property_key(key), value, properties);
    if (key == "filter")
        properties.filter_table = table;
    if (key == "mapping")
        properties.mapping_table = table;
}

} // namespace

std::map<std::string, std::string> load_table_properties(Oid table)
{
    std::map<std::string, std::string> properties;
    for (const pg::ResultRow &row :
         pg::query_bookkeeping("SELECT key, value FROM datahub.table_properties WHERE relation = "
                               "$1 AND relation <> 0",
                               {table}))
        properties.emplace(row.get<std::string>(0), row.get<std::string>(1));
    return properties;
}

Properties load_properties(const Sync &sync)
{
    // A sync that is only previewed has no row, and so the table's values alone.
    const auto rows = pg::query_bookkeeping(
        "SELECT key, value, set_on = 'table' FROM datahub.resolved_properties WHERE sync_id = $1"
        " UNION ALL SELECT substr(key, 9), value, true FROM datahub.table_properties"
        " WHERE $1 = 0 AND relation = $2 AND relation <> 0 AND starts_with(key, 'datahub_')",
        {sync.id, sync.target});
    Properties properties;
    properties.timezone = sync.timezone;
    properties.is_mirror = is_mirror_table(sync.target);

    for (const pg::ResultRow &row : rows)
        apply_stored(row.get<std::string>(0), row.get<std::string>(1),
                     row.get<bool>(2) ? sync.target : InvalidOid, properties);
    return properties;
}

bool a_target_can_set(std::string_view key)
{
    return std::ranges::count(keys_of_a_target, key) > 0;
}

Properties with_target_properties(Properties mirror, Oid target)
{
    for (const pg::ResultRow &row : pg::query_bookkeeping(
             "SELECT substr(key, 9), value FROM datahub.table_properties"
             " WHERE relation = $1 AND relation <> 0 AND starts_with(key, 'datahub_')",
             {target}))
        if (const auto key = row.get<std::string>(0); a_target_can_set(key))
            apply_stored(key, row.get<std::string>(1), target, mirror);
    return mirror;
}

bool sets_own_property(SyncId id, const char *key)
{
    return !pg::query_bookkeeping(
                "SELECT key FROM datahub.sync_settings WHERE sync_id = $1 AND key = $2", {id, key})
                .empty();
}

void store_table_property(Oid table, const std::string &key,
                          const std::optional<std::string> &value)
{
    if (value)
        pg::query_bookkeeping("INSERT INTO datahub.table_properties VALUES ($1, $2, $3)"
                              " ON CONFLICT (relation, key) WHERE relation <> 0"
                              " DO UPDATE SET value = excluded.value",
                              {table, key, value});
    else
        pg::query_bookkeeping("DELETE FROM datahub.table_properties"
                              " WHERE relation = $1 AND relation <> 0 AND key = $2",
                              {table, key});
    // A mirror keeps the properties of its targets in their plans.
    pg::call([&] { CacheInvalidateRelcacheByRelid(table); });
    announce_change();
}

void store_sync_property(SyncId id, const std::string &key, const std::optional<std::string> &value)
{
    if (value)
        pg::query_bookkeeping("INSERT INTO datahub.sync_settings VALUES ($1, $2, $3)"
                              " ON CONFLICT (sync_id, key) DO UPDATE SET value = excluded.value",
                              {id, key, value});
    else
        pg::query_bookkeeping("DELETE FROM datahub.sync_settings WHERE sync_id = $1 AND key = $2",
                              {id, key});
    announce_change();
}

std::string set_table_property_command(Oid table, std::string_view key, std::string_view value)
{
    return fmt::format("CALL set_table_property({}, '{}{}', {})",
                       pg::sql_literal(pg::qualified_name(table)), property_prefix, key,
                       pg::sql_literal(std::string(value)));
}

std::string set_sync_property_command(const Sync &sync, std::string_view key,
                                      std::string_view value)
{
    return fmt::format("CALL datahub.set_sync_property({}, '{}', {})", call_arguments(sync), key,
                       pg::sql_literal(std::string(value)));
}

} // namespace datahub::sync
