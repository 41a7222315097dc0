#include "datahub_fdw/sync/route/table_choice.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/catalog/stored_properties.hpp"

extern "C" {
#include "catalog/namespace.h"
#include "utils/lsyscache.h"
}

namespace datahub::sync {
namespace {

// Two of these fit an index entry.
constexpr size_t longest_name = 1000;

} // namespace

SourceName name_of(const SourceTable &table)
{
    if (std::max(table.database.size(), table.name.size()) > longest_name)
        throw pg::Error(
            ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            fmt::format("the name of the message's database or table is longer than {} bytes",
                        longest_name));
    return {pg::from_utf8(table.database), pg::from_utf8(table.name)};
}

bool is_wanted(const Properties &properties, const SourceName &name)
{
    return (properties.tables.empty() || matches_any(properties.tables, name)) &&
           !matches_any(properties.exclude_tables, name);
}

bool admits_other_tables(const SyncConfig &config, const SourceName &name, Oid target)
{
    const auto is_wider = [&](const TablePattern &pattern) { return !pattern.matches_only(name); };
    if (!config.properties.is_mirror)
        return std::ranges::any_of(config.properties.tables, is_wider);
    const auto leads_to_target = [&](const std::vector<std::string> &route) {
        return pg::call([&] {
            const Oid schema = route.size() > 1 ? get_namespace_oid(route.front().c_str(), true)
                                                : get_rel_namespace(config.sync.target);
            return get_relname_relid(route.back().c_str(), schema) == target;
        });
    };
    return std::ranges::any_of(config.properties.routes, [&](const auto &route) {
        return is_wider(route.first) && leads_to_target(route.second);
    });
}

bool has_name_of_target(const Sync &sync, const SourceName &name)
{
    const char *target = pg::call([&] { return get_rel_name(sync.target); });
    return name.table.empty() ||
           client::equal_ignoring_case(sql_name_for(pg::to_utf8(name.table)), target);
}

pg::Error unexpected_table(const SyncConfig &config, const SourceName &name,
                           const std::optional<SourceName> &other)
{
    const Sync &sync = config.sync;
    auto error = [](std::string message) {
        return pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, std::move(message));
    };
    auto take = [&](const std::string &patterns) {
        return set_sync_property_command(sync, "tables", patterns);
    };
    if (name.table.empty())
        return error("the change names no table, but the property \"tables\" is set")
            .hint(fmt::format("To apply every change to {}: {}", sync.target_name, take("*")));
    if (other)
        return error(fmt::format("tables {} and {} would both go into {}", other->quoted(),
                                 name.quoted(), sync.target_name))
            .hint(fmt::format("To pass over all but the first: {}\nTo merge them: {}",
                              take(other->pattern()),
                              take(client::equal_ignoring_case(other->table, name.table)
                                       ? SourceName{"", name.table}.pattern()
                                       : other->pattern() + ", " + name.pattern())));
    const SourceName own{"", pg::call([&] { return get_rel_name(sync.target); })};
    return error(fmt::format(
                     "the change is to table {}, and it is not known whether that goes into {}",
                     name.quoted(), sync.target_name))
        .hint(fmt::format(
            "To pass over the changes to other tables: {}\nTo apply those to this table "
            "instead: {}\nTo replay all tables, use datahub.create_mirror.",
            take(own.pattern()), take(name.pattern())));
}

} // namespace datahub::sync
