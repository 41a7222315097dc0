// A sync's positions as a subscription's offsets, and the table datahub.offset_sessions.
#pragma once

#include "datahub_fdw/client/subscriptions.hpp"
#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/sync/types.hpp"

namespace datahub::sync {

// The subject of the warning that the last copy failed.
inline constexpr const char *copy_failure_subject = "subscription";

// Leaves out a shard whose position the current transaction has written, since that may roll back.
client::OffsetCommit load_offset_commit(SyncId id, ShardSubset shards);

void store_offset_session(SyncId id, int shard, const client::OffsetSession &session);

// Makes the next copy open the subscription again, which takes it from any other consumer.
// The caller has the sync locked for change.
void forget_offset_sessions(SyncId id);

} // namespace datahub::sync
