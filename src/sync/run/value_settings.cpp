#include "datahub_fdw/sync/run/value_settings.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/list.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/source/options.hpp"
#include "datahub_fdw/sync/catalog/stored_properties.hpp"
#include "datahub_fdw/sync/catalog/warnings.hpp"

extern "C" {
#include "foreign/foreign.h"
}

namespace datahub::sync {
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
                pg::Error(ERRCODE_WARNING,
                          fmt::format("column {} is read in {}s, as the property timestamp_unit "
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
        warn(config.sync.id, warning.message(), warning);
}

} // namespace datahub::sync
