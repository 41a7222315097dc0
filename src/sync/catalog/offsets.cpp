#include "datahub_fdw/sync/catalog/offsets.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/sync/catalog/warnings.hpp"

extern "C" {
#include "access/xact.h"
}

namespace datahub::sync {

client::OffsetCommit load_offset_commit(SyncId id, ShardSubset shards)
{
    client::OffsetCommit commit;
    // DataHub computes the lag from the time. If the sync did not read the record before its
    // position, a time just after that record serves as well.
    for (const pg::ResultRow &row : pg::query_bookkeeping(
             "SELECT shard, p.xmin::text::bigint, next_sequence, finished, session, version,"
             " COALESCE(last_time, unread_time, (extract(epoch FROM checked_at) * 1000)::bigint, "
             "-1)"
             " FROM datahub.positions p LEFT JOIN datahub.offset_sessions USING (sync_id, shard)"
             " WHERE sync_id = $1",
             {id})) {
        const int shard = row.get<int>(0);
        if (!shards.has(shard) || TransactionIdIsCurrentTransactionId(row.get<TransactionId>(1)))
            continue;
        // Consumers resume after a whole sequence, so one that is partly applied does not count.
        const int64 sequence = row.get<int64>(2) - 1;
        commit.offsets[shard] = {sequence, sequence < 0 ? -1 : row.get<int64>(6)};
        commit.may_have_expired |= row.get<bool>(3);
        if (const auto session = row.nullable<int64>(4))
            commit.sessions[shard] = {*session, row.get<int64>(5)};
    }
    return commit;
}

void store_offset_session(SyncId id, int shard, const client::OffsetSession &session)
{
    // If two calls opened the shard at once, only the later session is valid.
    pg::query_bookkeeping("INSERT INTO datahub.offset_sessions AS s VALUES ($1, $2, $3, $4)"
                          " ON CONFLICT (sync_id, shard) DO UPDATE SET session = $3, version = $4"
                          " WHERE s.session <= $3",
                          {id, shard, session.id, session.version});
}

void forget_offset_sessions(SyncId id)
{
    pg::query_bookkeeping("DELETE FROM datahub.offset_sessions WHERE sync_id = $1", {id});
    withdraw_warning(id, copy_failure_subject);
}

} // namespace datahub::sync
