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

// Parses a value that an earlier version may have let pass. `fix` gives the lines of the hint that
// replace it. The SQLSTATE keeps the error from being blamed on a record.
void parse_stored(const PropertyKey &key, const std::string &value, Properties &properties,
                  const std::function<std::string()> &fix)
{
    try {
        key.parse(value, properties);
    } catch (const pg::Error &error) {
        if (ERRCODE_TO_CATEGORY(error.sqlstate()) != ERRCODE_DATA_EXCEPTION)
            throw;
        throw pg::Error(
            ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            fmt::format("the sync's {} is {}, which is not valid", key.name, pg::quoted(value)))
            .detail(error.detail())
            .hint(fmt::format("{}{}{}", error.hint(), error.hint().empty() ? "" : "\n", fix()));
    }
}

std::string fix_on_sync(const Sync &sync, std::string_view key)
{
    return fmt::format("Rows that are already written stay as they are. Fill in a valid value, and "
                       "run: {}",
                       set_sync_property_command(sync, key, "<value>"));
}

void apply_table_value(Oid table, const std::string &key, const std::string &value,
                       Properties &properties)
{
    parse_stored(find_property_key(key), value, properties, [&] {
        return fmt::format("Rows that are already written stay as they are. Fill in a valid value, "
                           "and run as the table's owner: {}",
                           set_table_property_command(table, key, "<value>"));
    });
    if (key == "filter")
        properties.filter_table = table;
    if (key == "mapping")
        properties.mapping_table = table;
}

// The default of timezone is the zone of the session that created the sync.
void apply_default_zone(const Sync &sync, Properties &properties)
{
    parse_stored(find_property_key("timezone"), sync.timezone, properties, [&] {
        std::string fix = fix_on_sync(sync, "timezone");
        if (!sync.topic_created)
            fix += "\nIf this call creates the sync, you can first change the session's zone: "
                   "SET TimeZone = '<value>'";
        return fix;
    });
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
    properties.is_mirror = is_mirror_table(sync.target);

    for (const pg::ResultRow &row : rows) {
        const auto key = row.get<std::string>(0), value = row.get<std::string>(1);
        if (row.get<bool>(2))
            apply_table_value(sync.target, key, value, properties);
        else
            parse_stored(find_property_key(key), value, properties,
                         [&] { return fix_on_sync(sync, key); });
    }
    if (properties.timezone.empty())
        apply_default_zone(sync, properties);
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
            apply_table_value(target, key, row.get<std::string>(1), mirror);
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
