#include "datahub_fdw/replay/table_events.hpp"
#include "datahub_fdw/catalog/sync_config.hpp"
#include "datahub_fdw/catalog/warnings.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/replay/routing.hpp"

namespace datahub::sync {
namespace {

// Why deleting every row might delete too much, or null.
const char *obstacle_to_truncate(const Router &router, const Route &route, const SourceName &name,
                                 TimestampTz time)
{
    if (router.config().properties.workers > 1)
        return "The sync has several workers, which do not keep an order among themselves.";
    if (!router.is_only_feed(name, route.feed.target))
        return "Another source table or sync feeds the target too.";
    if (router.topic().shard_count > 1 && router.last_change(name) > time)
        return "A later change to the table has already been applied, from another shard.";
    return nullptr;
}

} // namespace

bool accepts_truncate(const Router &router, const Route &route, TimestampTz time)
{
    const TablePlan &plan = *route.to.plan;
    const OnTruncate policy = plan.properties.on_truncate;
    if (policy == OnTruncate::Ignore ||
        (policy == OnTruncate::Apply && plan.properties.on_delete == OnDelete::Ignore))
        return false;

    const SourceName name = name_of(*route.table);
    pg::Error error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                    fmt::format("table {} was truncated upstream, and {} was not", name.quoted(),
                                plan.target.name()));
    if (router.retries)
        throw error.detail("A retry would also delete the rows that came after the truncate.")
            .hint("Delete the old rows yourself, and purge the dead letter.");
    const std::string keep = fmt::format("To keep its rows at this and every later truncate: {}",
                                         plan.set_command("on_truncate", "ignore"));
    if (policy == OnTruncate::Stop)
        throw error.detail(R"(The property on_truncate is "stop".)")
            .hint(fmt::format("{}\nTo delete them: {}", keep,
                              plan.set_command("on_truncate", "apply")));
    if (const char *obstacle = obstacle_to_truncate(router, route, name, time))
        throw error.detail(obstacle).hint(
            fmt::format("Delete the old rows yourself, and skip the record. {}", keep));
    if (admits_other_tables(router.config(), name, route.feed.target))
        throw error
            .detail("The properties let other source tables into the target, whose rows would be "
                    "deleted too.")
            .hint(fmt::format(
                "Delete the old rows yourself, and skip the record. {}\n{}", keep,
                plan.properties.is_mirror
                    ? fmt::format("If all its rows are from this table, give it only the route {}.",
                                  pg::quoted(name.pattern()))
                    : fmt::format("If all its rows are from this table, to delete them and take no "
                                  "other table: {}",
                                  set_sync_property_command(router.config().sync, "tables",
                                                            name.pattern()))));
    return true;
}

void warn_of_ddl(const SyncConfig &config, const Event &event)
{
    const Properties &properties = config.properties;
    const SourceName name = name_of(*event.table);
    if (!is_wanted(properties, name) || (!properties.is_mirror && properties.tables.empty() &&
                                         !has_name_of_target(config.sync, name)))
        return;
    const char *what = event.operation == Operation::Drop ? "dropped" : "renamed";
    warn(config.sync.id, fmt::format("{} {}", what, name.quoted()),
         pg::Error(ERRCODE_WARNING,
                   fmt::format("table {} was {} upstream, and its target was left as it is",
                               name.quoted(), what))
             .hint("DDL is never carried out. Drop, rename or reload the target yourself if need "
                   "be."));
}

void warn_of_moved_key(const TablePlan &plan)
{
    warn(plan.config.sync.id, "moved key",
         pg::Error(ERRCODE_WARNING,
                   fmt::format("an update changed a key of {}, in a topic with several shards",
                               plan.target.name()))
             .detail("It can overtake an earlier change to the old key, which is in another shard.")
             .hint("Have the producer shard by table, or use a topic with one shard."));
}

} // namespace datahub::sync
