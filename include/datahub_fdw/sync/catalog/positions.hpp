// How far a sync has read in each shard: the table datahub.positions.
#pragma once

#include <map>

#include "datahub_fdw/client/topic.hpp"
#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/sync/types.hpp"

namespace datahub::sync {

Positions load_positions(SyncId id);
void add_position(SyncId id, const ShardPosition &position);
void delete_positions(SyncId id);

// Stores `to`, and adds the counts to the shard's. This is what makes a sync exactly once: unless
// the stored position is still `from`, it fails with a serialization failure.
void move_position(SyncId id, const ShardPosition &from, const ShardPosition &to,
                   const Totals &counts, int lifecycle_days);

} // namespace datahub::sync
