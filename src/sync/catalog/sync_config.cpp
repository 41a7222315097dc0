#include "datahub_fdw/sync/catalog/sync_config.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/sync/catalog/stored_properties.hpp"

extern "C" {
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
}

namespace datahub::sync {
namespace {

// Undoes a SET in the session. Setting it reads a file, so we do that only if we must.
void with_configured_abbreviations(const std::function<void()> &body)
{
    constexpr const char *name = "timezone_abbreviations";
    const std::string configured = pg::call([] { return GetConfigOptionResetString(name); });
    if (configured == pg::call([] { return GetConfigOption(name, false, false); }))
        return body();
    pg::with_settings({{name, configured.c_str()}}, body);
}

} // namespace

SyncConfig::SyncConfig(Sync given_sync, Properties given_properties)
    : sync(std::move(given_sync)), properties(std::move(given_properties))
{
    Assert(GetUserId() == sync.owner);
    pg::call([&] { LockRelationOid(sync.source, AccessShareLock); });
    source = with_value_keys(load_source(sync.source, sync.owner), properties);
    properties.format = &format_for(*properties.format, field_names(source));
}

SyncConfig SyncConfig::for_target(Oid target) const
{
    SyncConfig config = *this;
    if (properties.is_mirror) {
        config.properties = with_target_properties(properties, target);
        config.source = with_value_keys(source, config.properties);
    }
    return config;
}

Source with_value_keys(Source source, const Properties &properties)
{
    source.values = properties.values.over(source.values);
    for (SourceColumn &column : source.columns)
        column.timestamp_unit = properties.timestamp_unit.value_or(column.timestamp_unit);
    return source;
}

std::string SyncConfig::set_mode_command(std::string_view mode) const
{
    // The table's property needs its owner, and would change the table's other syncs too.
    const bool is_for_table =
        !sets_own_property(sync.id, "sync_mode") &&
        pg::call([&] { return pg::owns_relation(sync.target, sync.owner); }) &&
        pg::query_bookkeeping("SELECT FROM datahub.syncs WHERE target = $1 AND id <> $2",
                              {sync.target, sync.id})
            .empty();
    return is_for_table ? set_table_property_command(sync.target, "sync_mode", mode)
                        : set_sync_property_command(sync, "sync_mode", mode);
}

void as_sync(const Sync &sync, const Properties &properties, const std::function<void()> &body)
{
    if (sync.owner == InvalidOid)
        throw pg::Error(ERRCODE_UNDEFINED_OBJECT, "the role that owned the sync no longer exists")
            .hint(fmt::format("Fill in the new owner, and run as a superuser: CALL "
                              "datahub.set_sync_owner({}, '<role>')",
                              call_arguments(sync)));
    if (sync.source == InvalidOid)
        throw pg::Error(ERRCODE_UNDEFINED_TABLE,
                        fmt::format("the sync's source {} no longer exists", sync.source_name))
            .hint(fmt::format("Create a foreign table of that name, as its former owner or the "
                              "sync's, and the sync resumes. Or drop the sync with its positions "
                              "and dead letters: CALL datahub.drop_sync({})",
                              call_arguments(sync)));
    pg::as_role(sync.owner, [&] {
        // With YMD, a date like 01/02/2024 is refused and not guessed at.
        pg::with_settings({{"timezone", properties.timezone.c_str()},
                           {"datestyle", "ISO, YMD"},
                           {"intervalstyle", "postgres"},
                           {"extra_float_digits", "1"},
                           {"bytea_output", "hex"},
                           {"array_nulls", "on"}},
                          [&] { with_configured_abbreviations(body); });
    });
}

void with_config(const Sync &sync, const std::function<void(const SyncConfig &)> &body)
{
    const Properties properties = load_properties(sync);
    as_sync(sync, properties, [&] { body(SyncConfig(sync, properties)); });
}

std::vector<std::string> field_names(const Source &source)
{
    std::vector<std::string> names;
    for (const SourceColumn &column : source.columns)
        if (column.origin == Origin::Field)
            names.push_back(column.field);
    return names;
}

bool is_control_column(const Properties &properties, const SourceColumn &column)
{
    return column.origin == Origin::Field &&
           is_control_field(*properties.format, properties.format_options, column.field);
}

} // namespace datahub::sync
