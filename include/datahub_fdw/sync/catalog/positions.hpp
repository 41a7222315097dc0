// How far a sync has read in each shard: the table datahub.positions.
#pragma once

#include <map>

#include "datahub_fdw/client/topic.hpp"
#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/sync/types.hpp"

namespace datahub::sync {

struct ShardPosition {
    int shard = 0;
    client::Position next;
    std::optional<int64> last_time;
    bool finished = false;
    // Set at the oldest record of a shard whose records are expiring, and so likely to be gone
    // by the time it is read. For a few minutes, the next oldest will do.
    bool floats = false;
    // Of the records before the position, and of those in the shard's ancestors.
    std::optional<int64> max_event_time;

    // For the status views.
    std::optional<int64> end_sequence;
    std::optional<int64> unread_time;
    // When end_sequence was seen, in milliseconds since 1970. Unset, it was seen just now.
    std::optional<int64> end_seen_time;

    bool operator==(const ShardPosition &) const = default;
    bool same_place(const ShardPosition &other) const
    {
        return next == other.next && finished == other.finished;
    }
};

using Positions = std::map<int, ShardPosition>;

Positions load_positions(SyncId id);
void add_position(SyncId id, const ShardPosition &position);
void delete_positions(SyncId id);

// Stores `to`, and adds the counts to the shard's. This is what makes a sync exactly once: unless
// the stored position is still `from`, it fails with a serialization failure.
void move_position(SyncId id, const ShardPosition &from, const ShardPosition &to,
                   const Totals &counts, int lifecycle_days);

} // namespace datahub::sync
