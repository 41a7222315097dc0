#include "datahub_fdw/sync/plan/related_tables.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/catalog/stored_properties.hpp"

extern "C" {
#include "utils/timestamp.h"
}

namespace datahub::sync {
namespace {

// A producer may publish a parent a moment after its child, which is no reason to call a person.
constexpr int usual_skew_between_topics_ms = 5000;

std::string replica_hint(const Sync &sync)
{
    return fmt::format("To leave foreign keys unchecked and not cascaded, as logical replication "
                       "does, which needs the right to set session_replication_role: {}",
                       set_sync_property_command(sync, "apply_as", "replica"));
}

} // namespace

std::optional<pg::Error> foreign_key_warning(const SyncConfig &config)
{
    if (config.properties.apply_as || config.properties.is_mirror)
        return std::nullopt;
    const auto rows = pg::query_bookkeeping(
        "SELECT conname, other FROM pg_constraint,"
        " LATERAL (SELECT CASE conrelid WHEN $1 THEN confrelid ELSE conrelid END) o (other)"
        " WHERE contype = 'f' AND $1 IN (conrelid, confrelid) AND other <> $1"
        " AND (EXISTS (SELECT FROM datahub.syncs WHERE target = other)"
        "  OR EXISTS (SELECT FROM datahub.table_properties"
        "             WHERE relation = other AND relation <> 0 AND key = 'datahub_sync_mode'))"
        " ORDER BY conname LIMIT 1",
        {config.sync.target});
    if (rows.empty())
        return std::nullopt;
    return pg::Error(
               ERRCODE_WARNING,
               fmt::format(
                   "foreign key {} joins {} to {}, which is synced too, and apply_as is not set",
                   pg::quoted(rows.front().get<std::string>(0)), config.sync.target_name,
                   pg::qualified_name(rows.front().get<Oid>(1))))
        .detail(
            "Separate topics have no order between them, so a change can wait for ever for a row "
            "that has already come and gone.")
        .hint(fmt::format("{}\nTo keep them checked: {}", replica_hint(config.sync),
                          set_sync_property_command(config.sync, "apply_as", "origin")));
}

void explain_foreign_key_wait(const SyncConfig &config, int64 system_time, pg::Error &error)
{
    if (error.sqlstate() != ERRCODE_FOREIGN_KEY_VIOLATION &&
        error.sqlstate() != ERRCODE_RESTRICT_VIOLATION)
        return;

    // A shard is past the record if it was seen to be at its end since, or has read well beyond it.
    // A sync whose own error has this hint is waiting too, perhaps for us.
    const pg::ResultRow others =
        pg::query_bookkeeping(
            "SELECT count(*), bool_and(COALESCE(s.finished OR s.last_time > $5 + 60000"
            "  OR s.lag_records = 0 AND s.checked_at >= to_timestamp($5 / 1000.0)"
            "  OR s.error LIKE '%''apply_as'', ''replica''%', false))"
            " FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid"
            " JOIN pg_namespace n ON n.oid = c.relnamespace"
            " JOIN datahub.syncs y ON y.id <> $1 AND y.target::oid IN (k.conrelid, k.confrelid,"
            "  pg_partition_root(k.conrelid), pg_partition_root(k.confrelid))"
            " LEFT JOIN datahub.positions p ON p.sync_id = y.id"
            " LEFT JOIN datahub.monitored_shards s ON s.id = y.id AND s.shard = p.shard"
            " WHERE (n.nspname, c.relname, k.conname) = ($2, $3, $4)",
            {config.sync.id, error.schema(), error.table(), error.constraint(), system_time})
            .front();
    if (others.get<int64>(0) == 0 && !config.properties.is_mirror)
        return;
    const bool is_stuck = others.nullable<bool>(1).value_or(false) &&
                          TimestampDifferenceExceeds(
                              TimestampTzPlusMilliseconds(time_t_to_timestamptz(0), system_time),
                              GetCurrentTimestamp(), usual_skew_between_topics_ms);
    if (is_stuck)
        error.set_needs_person();
    error.hint(fmt::format(
        "{}{}",
        is_stuck
            ? "The other table's sync has caught up or is waiting too, so waiting will not help. "
            : "",
        replica_hint(config.sync)));
}

} // namespace datahub::sync
