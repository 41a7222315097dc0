#include <charconv>

#include "datahub_fdw/catalog/sync_config.hpp"
#include "datahub_fdw/catalog/warnings.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/target/partition_settings.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "utils/builtins.h"
}

namespace datahub::sync {
namespace {

using Value = const std::string &;

// In the order of TimeUnit.
struct UnitSpelling {
    std::string_view name;
    std::string_view format;
    std::string_view format_with_hyphens;
};
constexpr UnitSpelling units[] = {{"HOUR", "YYYYMMDDHH24", "YYYY-MM-DD-HH24"},
                                  {"DAY", "YYYYMMDD", "YYYY-MM-DD"},
                                  {"MONTH", "YYYYMM", "YYYY-MM"},
                                  {"QUARTER", "YYYYQ", "YYYY-Q"},
                                  {"YEAR", "YYYY", "YYYY"}};

// What a table's properties say.
struct Parsed {
    bool enabled = false;
    const UnitSpelling *unit = nullptr;
    const UnitSpelling *unit_of_format = nullptr;
    bool has_hyphens = false;
    const pg_tz *zone = session_timezone;
    std::optional<int> num_precreate;
    std::optional<int> num_retention;
    bool is_kept_alive = false;
};

bool spells(Value value, std::string_view word)
{
    return pg::keyword(value) == pg::keyword(word);
}

bool parse_switch(Value value, bool &result)
{
    return parse_bool(pg::keyword(value).c_str(), &result);
}

bool parse_unit(Value value, Parsed &parsed)
{
    for (const UnitSpelling &unit : units)
        if (spells(value, unit.name))
            parsed.unit = &unit;
    return parsed.unit != nullptr;
}

bool parse_format(Value value, Parsed &parsed)
{
    for (const UnitSpelling &unit : units)
        if (spells(value, unit.format) || spells(value, unit.format_with_hyphens)) {
            parsed.unit_of_format = &unit;
            parsed.has_hyphens = !spells(value, unit.format);
        }
    return parsed.unit_of_format != nullptr;
}

bool parse_zone(Value value, Parsed &parsed)
{
    return !pg::attempt([&] {
        Properties unused;
        const std::string name = find_property_key("timezone").parse(value, unused);
        pg::with_settings({{"timezone", name.c_str()}}, [&] { parsed.zone = session_timezone; });
    });
}

bool parse_count(Value value, std::optional<int> &result, int least, int most)
{
    const std::string text = pg::keyword(value);
    int count = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
    if (error != std::errc() || *end != '\0' || count < least || count > most)
        return false;
    result = count >= 0 ? std::optional(count) : std::nullopt;
    return true;
}

struct Key {
    std::string_view name;
    bool (*parse)(Value value, Parsed &parsed);
    const char *valid_values;
};

constexpr Key time_zone_key{"auto_partitioning.time_zone", parse_zone,
                            "a zone's name, such as Asia/Shanghai"};

constexpr Key keys[] = {
    {"auto_partitioning.enable", [](Value v, Parsed &p) { return parse_switch(v, p.enabled); },
     "true or false"},
    {"auto_partitioning.time_unit", parse_unit, "HOUR, DAY, MONTH, QUARTER or YEAR"},
    {"auto_partitioning.time_format", parse_format,
     "YYYYMMDDHH24, YYYYMMDD, YYYYMM, YYYYQ or YYYY, or the same with hyphens"},
    time_zone_key,
    {"auto_partitioning.num_precreate",
     [](Value v, Parsed &p) { return parse_count(v, p.num_precreate, 0, most_periods_ahead); },
     "a whole number from 0 to 512"},
    {"auto_partitioning.num_retention",
     [](Value v, Parsed &p) { return parse_count(v, p.num_retention, -1, INT_MAX); },
     "a whole number, or -1 to keep all partitions"},
    {"keep_alive", [](Value v, Parsed &p) { return parse_switch(v, p.is_kept_alive); },
     "true or false"},
};

const Key *find_key(std::string_view name)
{
    const Key *key = std::ranges::find(keys, name, &Key::name);
    return key != std::end(keys) ? key : nullptr;
}

std::string set_command(Oid table, std::string_view key, std::string_view value)
{
    return fmt::format("CALL set_table_property({}, '{}', '{}')",
                       pg::sql_literal(pg::qualified_name(table)), key, value);
}

// For a value that the user is not setting now. It must not make a sync reject a record.
void parse_or_block(Oid table, const Key &key, Value value, Parsed &parsed)
{
    if (!key.parse(value, parsed))
        throw pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                        fmt::format("{} is not valid for {} of {}", pg::quoted(value), key.name,
                                    pg::qualified_name(table)))
            .hint(fmt::format("Give {}.\nFill in a valid value, and run as the table's owner: {}",
                              key.valid_values, set_command(table, key.name, "<value>")));
}

Parsed parse_stored(Oid table)
{
    Parsed parsed;
    for (const auto &[name, value] : load_table_properties(table))
        if (const Key *key = find_key(name))
            parse_or_block(table, *key, value, parsed);
    return parsed;
}

pg::Error cannot_make(Oid table, std::string_view reason, std::string hint)
{
    return pg::Error(ERRCODE_WARNING, fmt::format("no partitions are made for {}, because {}",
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

std::optional<pg::Error> problem_with_periods(const PeriodKey &key, const Parsed &parsed)
{
    const Oid table = key.table;
    const UnitSpelling &day = units[static_cast<size_t>(TimeUnit::Day)];
    std::string daily = fmt::format("For daily partitions, as the table's owner: {}",
                                    set_command(table, "auto_partitioning.time_unit", day.name));
    if (parsed.unit_of_format != nullptr && parsed.unit_of_format != &day)
        daily +=
            fmt::format("; {}", set_command(table, "auto_partitioning.time_format", day.format));
    if (parsed.unit == nullptr)
        return cannot_make(table, "auto_partitioning.time_unit is not set", daily);
    const std::string plain_format =
        fmt::format("To use the default format, as the table's owner: {}",
                    set_command(table, "auto_partitioning.time_format", parsed.unit->format));
    if (parsed.unit_of_format != nullptr && parsed.unit_of_format != parsed.unit)
        return cannot_make(table, "its time_format is that of another time_unit", plain_format);
    if (parsed.has_hyphens && key.is_integer())
        return cannot_make(table, "an integer key cannot hold hyphens", plain_format);
    if (parsed.unit->name == "HOUR" && key.type == DATEOID)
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
    const Parsed parsed = parse_stored(table);
    settings.enabled = parsed.enabled;
    settings.num_precreate = parsed.num_precreate.value_or(settings.num_precreate);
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
        settings.calendar = {static_cast<TimeUnit>(parsed.unit - units), parsed.has_hyphens,
                             parsed.zone};
    return settings;
}

bool is_partitioning_property(std::string_view key)
{
    return find_key(key) != nullptr;
}

void partitioning_property_changed(Oid table, std::string_view name,
                                   const std::optional<std::string> &value)
{
    Assert(is_partitioning_property(name));
    const Key &key = *find_key(name);
    Parsed parsed;
    if (value && !key.parse(*value, parsed))
        throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE,
                        fmt::format("{} is not valid for {}", pg::quoted(*value), name))
            .hint(fmt::format("Give {}.", key.valid_values));
    if (parsed.num_precreate || parsed.num_retention)
        suggest_schedule(table, name);
    if (!parsed.enabled)
        return;
    const std::optional<PeriodKey> period_key = PeriodKey::of(table);
    // If the session's zone is not valid, the script may yet set one. Else the first partition
    // does.
    if (period_key && parse_zone(pg_get_timezone_name(session_timezone), parsed))
        fix_time_zone(table);
    // Scripts set this key first, so it is too early to look at the others.
    if (const auto problem = problem_with_table(table, period_key))
        problem->report(WARNING);
}

void fix_time_zone(Oid table)
{
    const std::string key(time_zone_key.name);
    if (load_table_properties(table).contains(key))
        return;
    const std::string zone = pg_get_timezone_name(session_timezone);
    Parsed unused;
    parse_or_block(table, time_zone_key, zone, unused);
    store_table_property(table, key, zone);
}

bool is_kept_alive(Oid partition)
{
    return parse_stored(partition).is_kept_alive;
}

void warn_of_partitioning(SyncId id, Oid table)
{
    const std::string subject = fmt::format("partitions of {}", pg::qualified_name(table));
    if (const auto problem = PartitionSettings::load(table).problem)
        replace_warning(id, subject, *problem);
    else
        withdraw_warning(id, subject);
}

} // namespace datahub::sync
