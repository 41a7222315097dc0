#include <fmt/format.h>

#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/apply/value_warnings.hpp"
#include "datahub_fdw/sync/catalog/stored_properties.hpp"
#include "datahub_fdw/sync/catalog/warnings.hpp"

namespace datahub::sync {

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
    std::string subject = fmt::format("value {} in {}", fmt::underlying(doubt), where);
    if (const Entry &entry = place_.build.entry)
        where += fmt::format(", first at {}",
                             describe_record(config_.source.topic, entry.shard(), entry.record()));
    warning.prefix(where);
    waiting_.push_back({doubt, target(), column(), std::move(subject), std::move(warning)});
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
        sync::warn(config_.sync.id, each.subject, each.warning);
}

} // namespace datahub::sync
