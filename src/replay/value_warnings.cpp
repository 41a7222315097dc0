#include <fmt/format.h>

#include "datahub_fdw/catalog/problems.hpp"
#include "datahub_fdw/catalog/sync_config.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/list.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/replay/value_warnings.hpp"
#include "datahub_fdw/source/options.hpp"

extern "C" {
#include "foreign/foreign.h"
}

namespace datahub::sync {
namespace {

Problem problem_of(value::Doubt doubt)
{
    switch (doubt) {
    case value::Doubt::DateOrder:
        return Problem::AmbiguousDateOrder;
    case value::Doubt::TimeZone:
        return Problem::AmbiguousZone;
    case value::Doubt::TimeUnit:
        return Problem::UnlikelyUnit;
    case value::Doubt::Escapes:
        return Problem::EscapedBytes;
    case value::Doubt::ChangedKey:
        return Problem::ChangedKey;
    case value::Doubt::Century:
        return Problem::AmbiguousCentury;
    }
    pg_unreachable();
}

} // namespace

Oid ValueWarnings::target() const
{
    return place_.plan != nullptr ? place_.plan->target.relid() : config_.sync.target;
}

bool ValueWarnings::has_warned(value::Doubt doubt) const
{
    return std::ranges::any_of(waiting_, [&](const Waiting &each) {
        return each.doubt == doubt && each.target == target() && each.column == column();
    });
}

void ValueWarnings::warn(value::Doubt doubt, pg::Error warning)
{
    std::string where = fmt::format("column {}", pg::quoted(column()));
    if (target() != config_.sync.target)
        where += fmt::format(" of {}", pg::qualified_name(target()));
    std::string about = where;
    if (const Entry &entry = place_.entry)
        where += fmt::format(", first at {}",
                             describe_record(config_.source.topic, entry.shard(), entry.record()));
    warning.prefix(where);
    waiting_.push_back({doubt, target(), column(), std::move(about), std::move(warning)});
}

std::string ValueWarnings::command_to_set(const ValueOptions &options, const char *option,
                                          const char *value) const
{
    // The property would change the unit of every column.
    if (std::string_view(option) == "timestamp_unit" && options.column != InvalidAttrNumber &&
        !config_.properties.timestamp_unit)
        return command_to_set_on_source(options, option, value);
    return place_.plan != nullptr ? place_.plan->set_command(option, value)
                                  : set_sync_property_command(config_.sync, option, value);
}

void ValueWarnings::store() const
{
    for (const Waiting &each : waiting_)
        report_problem(config_.sync.id, problem_of(each.doubt), each.warning, each.about);
}

namespace {

std::string unit_name(TimestampUnit unit)
{
    return keyword_name("timestamp_unit", static_cast<size_t>(unit));
}

// The table's value would take the place of the sync's, so both must go.
std::string unset_unit_hint(const Sync &sync)
{
    std::vector<std::string> lines;
    if (sets_own_property(sync.id, "timestamp_unit"))
        lines.push_back(fmt::format("To use the source's options for all columns: CALL "
                                    "datahub.set_sync_property({}, 'timestamp_unit', NULL)",
                                    call_arguments(sync)));
    if (load_table_properties(sync.target).contains("datahub_timestamp_unit"))
        lines.push_back(
            fmt::format("To stop setting one unit for all syncs into the table, as the table's "
                        "owner: CALL set_table_property({}, 'datahub_timestamp_unit', NULL)",
                        pg::sql_literal(sync.target_name)));
    return client::join(lines, "\n");
}

// The property is one unit for all columns, so it defeats the purpose of a column's option.
void find_overridden_units(const SyncConfig &config, std::vector<pg::Error> &found)
{
    const std::optional<TimestampUnit> unit = config.properties.timestamp_unit;
    if (!unit)
        return;
    for (const SourceColumn &column : config.source.columns) {
        List *own =
            pg::call([&] { return GetForeignColumnOptions(config.source.relid, column.attnum); });
        const bool has_option = std::ranges::any_of(pg::items<DefElem>(own), [](DefElem *option) {
            return std::string_view(option->defname) == "timestamp_unit";
        });
        const auto of_column = Options{own}.keyword<TimestampUnit>("timestamp_unit");
        if (has_option && of_column != *unit)
            found.push_back(
                finding(fmt::format("column {} is read in {}s, as the property timestamp_unit "
                                    "says, though its own option says {}",
                                    pg::quoted(column.name), unit_name(*unit),
                                    unit_name(of_column)))
                    .hint(unset_unit_hint(config.sync)));
    }
}

} // namespace

std::vector<pg::Error> doubtful_value_settings(const SyncConfig &config)
{
    std::vector<pg::Error> found;
    find_overridden_units(config, found);
    return found;
}

void warn_of_value_settings(const SyncConfig &config)
{
    for (const pg::Error &warning : doubtful_value_settings(config))
        report_problem(config.sync.id, Problem::OverriddenUnit, warning, warning.message());
}

} // namespace datahub::sync
