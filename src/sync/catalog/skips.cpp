#include "datahub_fdw/sync/catalog/skips.hpp"
#include "datahub_fdw/pg/query.hpp"

namespace datahub::sync {

std::set<RecordId> load_skips(SyncId id)
{
    std::set<RecordId> records;
    for (const pg::ResultRow &row : pg::query_bookkeeping(
             "SELECT shard, sequence, batch_index FROM datahub.skips WHERE sync_id = $1", {id}))
        records.insert({row.get<int>(0), {row.get<int64>(1), row.get<uint32>(2)}});
    return records;
}

void add_skip(SyncId id, RecordId record)
{
    pg::query_bookkeeping(
        "INSERT INTO datahub.skips VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        {id, record.shard, record.position.sequence,
         static_cast<int32>(record.position.batch_index)});
}

void delete_skips(SyncId id)
{
    pg::query_bookkeeping("DELETE FROM datahub.skips WHERE sync_id = $1", {id});
}

void delete_passed_skips(SyncId id)
{
    pg::query_bookkeeping(
        "DELETE FROM datahub.skips s USING datahub.positions p"
        " WHERE s.sync_id = $1 AND p.sync_id = $1 AND p.shard = s.shard"
        " AND (s.sequence, s.batch_index) < (p.next_sequence, p.next_batch_index)",
        {id});
}

} // namespace datahub::sync
