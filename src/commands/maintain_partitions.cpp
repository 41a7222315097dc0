// CALL datahub.maintain_partitions, in the caller's transaction.
#include <map>

#include "datahub_fdw/catalog/problems.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/target/partitions.hpp"

extern "C" {
#include "catalog/pg_inherits.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
}

namespace datahub::commands {
namespace {

using sync::PartitionSettings;
using sync::Period;

void tell(std::string message)
{
    pg::Error(ERRCODE_SUCCESSFUL_COMPLETION, std::move(message)).report(NOTICE);
}

// A partition has a period only if both its name and its bounds are those of the period.
std::optional<Period> period_of(Oid partition, const PartitionSettings &settings)
{
    if (pg::call([&] { return get_rel_relkind(partition); }) != RELKIND_RELATION)
        return std::nullopt;
    const std::string name = pg::call([&] { return get_rel_name(partition); });
    const std::string label = name.substr(name.rfind('_') + 1);
    const std::optional<Period> period = settings.calendar->period_of(label);
    if (period && name == sync::partition_name(settings.key->table, label) &&
        settings.key->is_confined(partition, *period, *settings.calendar))
        return period;
    return std::nullopt;
}

// Oldest first.
std::multimap<Period, Oid> expired_partitions(const PartitionSettings &settings)
{
    std::multimap<Period, Oid> expired;
    if (!settings.calendar || !settings.num_retention)
        return expired;
    const Period oldest_kept = settings.calendar->current_period() - *settings.num_retention;
    const List *partitions =
        pg::call([&] { return find_inheritance_children(settings.key->table, NoLock); });
    for (int i = 0; i < list_length(partitions); i++) {
        const Oid partition = list_nth_oid(partitions, i);
        const std::optional<Period> period = period_of(partition, settings);
        if (period && *period < oldest_kept && !sync::is_kept_alive(partition))
            expired.emplace(*period, partition);
    }
    return expired;
}

// Dropping needs the strongest lock, and to wait for it while holding a weaker one could deadlock.
// So we look first, and let go before we take the lock that the work needs.
LOCKMODE lock_for_maintenance(Oid table)
{
    pg::call([&] { LockRelationOid(table, AccessShareLock); });
    const LOCKMODE mode = expired_partitions(PartitionSettings::load(table)).empty()
                              ? ShareUpdateExclusiveLock
                              : AccessExclusiveLock;
    pg::call([&] {
        UnlockRelationOid(table, AccessShareLock);
        LockRelationOid(table, mode);
    });
    return mode;
}

pg::Error cannot_maintain(Oid table, const PartitionSettings &settings)
{
    const std::string name = pg::qualified_name(table);
    if (settings.problem)
        return pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, settings.problem->message())
            .hint(settings.problem->hint());
    return pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                     fmt::format("auto_partitioning is not enabled for {}", name))
        .hint(fmt::format(
            "To enable it: CALL set_table_property({}, 'auto_partitioning.enable', 'true')",
            pg::sql_literal(name)));
}

void drop_expired(const PartitionSettings &settings)
{
    const std::string parent = pg::qualified_name(settings.key->table);
    for (const auto &[period, partition] : expired_partitions(settings)) {
        const std::string name = pg::qualified_name(partition);
        // A foreign key that references the parent depends on each partition until it is detached.
        pg::execute(fmt::format("ALTER TABLE {} DETACH PARTITION {}", parent, name));
        pg::execute(fmt::format("DROP TABLE {}", name));
        tell(fmt::format("dropped partition {}", name));
    }
}

void precreate(const PartitionSettings &settings)
{
    const Period current = settings.calendar->current_period();
    std::vector<Datum> values;
    for (Period period = current; period < current + settings.num_precreate; period++)
        values.push_back(settings.key->first_value(period, *settings.calendar));
    for (const std::string &name : sync::create_partitions(settings, values))
        tell(fmt::format("created partition {}", name));
}

} // namespace

DATAHUB_SQL_FUNCTION(datahub_maintain_partitions)
{
    const Oid table = DatumGetObjectId(pg::required_argument(fcinfo, 0, "table_name"));
    const std::string name = pg::qualified_name(table);
    if (!pg::call([&] { return pg::owns_relation(table, GetUserId()); }))
        throw pg::Error(ERRCODE_INSUFFICIENT_PRIVILEGE,
                        fmt::format("must be owner of table {}", name))
            .hint("Call it as the table's owner.");

    const LOCKMODE lock = lock_for_maintenance(table);
    const PartitionSettings settings = PartitionSettings::load(table);
    if (!settings.calendar)
        throw cannot_maintain(table, settings);
    if (settings.problem)
        sync::report_problem(sync::no_sync, sync::Problem::NoPartitions, *settings.problem);
    sync::fix_time_zone(table);
    if (lock == AccessExclusiveLock)
        sync::as_table_owner(table, [&] { drop_expired(settings); });
    if (settings.makes_partitions())
        precreate(settings);
    PG_RETURN_VOID();
}

} // namespace datahub::commands
