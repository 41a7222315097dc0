#include "datahub_fdw/target/partition_settings.hpp"
#include "datahub_fdw/catalog/problems.hpp"
#include "datahub_fdw/catalog/sync_config.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/settings/table.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
}

namespace datahub::sync {
namespace {

constexpr std::string_view unit_key = "auto_partitioning.time_unit";
constexpr std::string_view format_key = "auto_partitioning.time_format";
constexpr std::string_view zone_key = "auto_partitioning.time_zone";
constexpr size_t unit_count = static_cast<size_t>(TimeUnit::Year) + 1;

const Setting &partition_key(std::string_view name)
{
    return known_setting(Scope::Hologres, name);
}

std::string set_command(Oid table, std::string_view key, std::string_view value)
{
    return fmt::format("CALL set_table_property({}, '{}', '{}')",
                       pg::sql_literal(pg::qualified_name(table)), key, value);
}

std::string set_keyword_command(Oid table, std::string_view key, size_t index)
{
    return set_command(table, key, partition_key(key).type.keywords.at(index));
}

// Returns the refusal, if the value is not valid.
std::optional<pg::Error> try_set(std::string_view key, const std::string &value,
                                 Partitioning &parsed)
{
    try {
        partition_key(key).set(value, parsed);
        return std::nullopt;
    } catch (const pg::Error &error) {
        if (error.sqlstate() != ERRCODE_INVALID_PARAMETER_VALUE)
            throw;
        return error;
    }
}

// For a value that the user is not setting now. It must not make a sync reject a record.
void parse_or_block(Oid table, std::string_view key, const std::string &value, Partitioning &parsed)
{
    if (const std::optional<pg::Error> refusal = try_set(key, value, parsed))
        throw pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                        fmt::format("{} of {}", refusal->message(), pg::qualified_name(table)))
            .hint(fmt::format("{}\nFill in a valid value, and run as the table's owner: {}",
                              refusal->hint(), set_command(table, key, "<value>")));
}

Partitioning parse_stored(Oid table)
{
    Partitioning parsed = Partitioning::defaults();
    for (const auto &[name, value] : load_table_properties(table))
        if (is_partitioning_property(name))
            parse_or_block(table, name, value, parsed);
    return parsed;
}

pg::Error cannot_make(Oid table, std::string_view reason, std::string hint)
{
    return finding(fmt::format("no partitions are made for {}, because {}",
                               pg::qualified_name(table), reason))
        .hint(std::move(hint));
}

std::optional<pg::Error> problem_with_table(Oid table, const std::optional<PeriodKey> &key)
{
    if (!key)
        return cannot_make(table, "it has no partition key that holds a time",
                           "Partition it by one column: by LIST of text, varchar, integer, bigint "
                           "or date, or by RANGE of date, timestamp or timestamptz.");
    if (key->default_partition != InvalidOid)
        return cannot_make(table, "it has a default partition",
                           fmt::format("The table's owner can detach it, which takes its rows out "
                                       "of the table: ALTER TABLE {} DETACH PARTITION {}",
                                       pg::qualified_name(table),
                                       pg::qualified_name(key->default_partition)));
    return std::nullopt;
}

std::optional<pg::Error> problem_with_periods(const PeriodKey &key, const Partitioning &parsed)
{
    const Oid table = key.table;
    const auto day = static_cast<size_t>(TimeUnit::Day);
    std::string daily = fmt::format("For daily partitions, as the table's owner: {}",
                                    set_keyword_command(table, unit_key, day));
    if (parsed.format && *parsed.format % unit_count != day)
        daily += fmt::format("; {}", set_keyword_command(table, format_key, day));
    if (!parsed.unit)
        return cannot_make(table, "auto_partitioning.time_unit is not set", daily);
    const std::string plain_format =
        fmt::format("To use the default format, as the table's owner: {}",
                    set_keyword_command(table, format_key, *parsed.unit));
    if (parsed.format && *parsed.format % unit_count != parsed.unit)
        return cannot_make(table, "its time_format is that of another time_unit", plain_format);
    if (parsed.format >= unit_count && key.is_integer())
        return cannot_make(table, "an integer key cannot hold hyphens", plain_format);
    if (parsed.unit == static_cast<size_t>(TimeUnit::Hour) && key.type == DATEOID)
        return cannot_make(table, "a date key cannot hold an hour", daily);
    return std::nullopt;
}

void suggest_schedule(Oid table, std::string_view key)
{
    const std::string name = pg::qualified_name(table);
    const std::string database = pg::call([] { return get_database_name(MyDatabaseId); });
    const std::string call =
        fmt::format("CALL datahub.maintain_partitions({})", pg::sql_literal(name));
    pg::Error(ERRCODE_SUCCESSFUL_COMPLETION,
              fmt::format("property {} takes effect when datahub.maintain_partitions is called",
                          pg::quoted(key)))
        .hint(fmt::format("To call it every hour, run this as a superuser in pg_cron's database: "
                          "SELECT cron.schedule_in_database({}, '1 * * * *', {}, {})",
                          pg::sql_literal(fmt::format("partitions of {}.{}", database, name)),
                          pg::sql_literal(call), pg::sql_literal(database)))
        .report(NOTICE);
}

} // namespace

PartitionSettings PartitionSettings::load(Oid table)
{
    PartitionSettings settings;
    const Partitioning parsed = parse_stored(table);
    settings.enabled = parsed.enabled;
    settings.num_precreate = parsed.num_precreate;
    if (parsed.num_retention >= 0)
        settings.num_retention = parsed.num_retention;
    if (!settings.enabled)
        return settings;

    settings.key = PeriodKey::of(table);
    settings.problem = problem_with_table(table, settings.key);
    if (!settings.key)
        return settings;
    const auto problem = problem_with_periods(*settings.key, parsed);
    settings.is_inconsistent = problem.has_value();
    if (problem)
        settings.problem = problem;
    else
        settings.calendar = {static_cast<TimeUnit>(parsed.unit.value()),
                             parsed.format >= unit_count, parsed.zone};
    return settings;
}

bool is_partitioning_property(std::string_view key)
{
    const Setting *known = find_setting(Scope::Hologres, key);
    return known != nullptr && std::holds_alternative<Setting::Store<Partitioning>>(known->field);
}

void partitioning_property_changed(Oid table, std::string_view name,
                                   const std::optional<std::string> &value)
{
    Assert(is_partitioning_property(name));
    if (!value)
        return;
    Partitioning parsed = Partitioning::defaults();
    partition_key(name).set(*value, parsed);
    if (name == "auto_partitioning.num_precreate" || parsed.num_retention >= 0)
        suggest_schedule(table, name);
    if (!parsed.enabled)
        return;
    const std::optional<PeriodKey> period_key = PeriodKey::of(table);
    // If the session's zone is not valid, the script may yet set one. Else the first partition
    // does.
    if (period_key && !try_set(zone_key, pg_get_timezone_name(session_timezone), parsed))
        fix_time_zone(table);
    // Scripts set this key first, so it is too early to look at the others.
    if (const auto problem = problem_with_table(table, period_key))
        report_problem(no_sync, Problem::NoPartitions, *problem);
}

void fix_time_zone(Oid table)
{
    const std::string key(zone_key);
    if (load_table_properties(table).contains(key))
        return;
    const std::string zone = pg_get_timezone_name(session_timezone);
    Partitioning unused;
    parse_or_block(table, zone_key, zone, unused);
    store_table_property(table, key, zone);
}

bool is_kept_alive(Oid partition)
{
    return parse_stored(partition).is_kept_alive;
}

void warn_of_partitioning(SyncId id, Oid table)
{
    const std::string name = pg::qualified_name(table);
    if (const auto problem = PartitionSettings::load(table).problem)
        report_problem(id, Problem::NoPartitions, *problem, name);
    else
        withdraw_problem(id, Problem::NoPartitions, name);
}

} // namespace datahub::sync
