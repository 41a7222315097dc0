#include "datahub_fdw/sync/dead_letters.hpp"
#include "datahub_fdw/pg/query.hpp"

namespace datahub::sync {

void store_dead_letter(SyncId id, const client::Topic &topic, const Change &change, int sqlstate,
                       const std::string &message)
{
    const std::string code = unpack_sql_state(sqlstate);
    std::optional<int64> number;
    for (const Entry &entry : {change.first, change.after}) {
        if (!entry)
            continue;
        const Letter letter = write_letter(topic, *entry.record);
        const auto stored = pg::query_bookkeeping(
            "INSERT INTO datahub.rejected_records (sync_id, shard, sequence, batch_index,"
            " system_time, id, ends_pair, record, raw, sqlstate, message, failed_at)"
            " VALUES ($1, $2, $3, $4, $5, COALESCE($6, nextval('datahub.rejected_records_id_seq')),"
            " $6 IS NOT NULL, $7::jsonb, $8, $9, $10, clock_timestamp()) RETURNING id",
            {id, change.shard(), entry->sequence, static_cast<int32>(entry->batch_index),
             entry->system_time, number, letter.record,
             letter.raw ? std::optional(pg::Bytes{*letter.raw}) : std::nullopt, code, message});
        number = stored.front().get<int64>(0);
    }
}

int64 dead_letter_room(const Setup &setup)
{
    const auto rows = pg::query_bookkeeping(
        "SELECT count(*) FROM datahub.rejected_records WHERE sync_id = $1", {setup.sync.id});
    return setup.properties.max_dead_letters - rows.front().get<int64>(0);
}

pg::Error too_many_dead_letters(const Setup &setup)
{
    const std::string arguments = "(" + call_arguments(setup.sync) + ")";
    return pg::Error(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
                     "the sync holds as many dead letters as max_dead_letters allows, " +
                         std::to_string(setup.properties.max_dead_letters))
        .detail("So many bad records suggest a fault in the set-up.")
        .hint("Look at datahub.dead_letters, then CALL datahub.retry_dead_letters" + arguments +
              " or datahub.purge_dead_letters" + arguments + ", or raise max_dead_letters.");
}

} // namespace datahub::sync
