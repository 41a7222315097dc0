// Setting and showing a sync's positions by hand.
#pragma once

#include "datahub_fdw/catalog/positions.hpp"
#include "datahub_fdw/catalog/sync_config.hpp"

namespace datahub::sync {

// If the sync has never run and starts at 'latest', fixes that place now. A worker would get to it
// a little later, or after an outage much later, and pass over what was published meanwhile.
void pin_latest(const Sync &sync);

// The steps that reset_sync and set_positions share.

void require_stopped(const Sync &sync);
// Clears the error and the warnings, and all that belongs to an earlier topic. The caller has the
// sync locked for change.
void begin_reset(const Sync &sync, const Source &source, int64 topic_created);
// Replaces a shard's position and zeroes its counts. Its skips are deleted, and in the same topic
// so are the dead letters from that position on.
void reset_shard(SyncId id, const ShardPosition &position, bool same_topic);

// Whether the target has rows and no key. It needs as_sync().
bool appends_to_rows(const Sync &sync, const Properties &properties);
void warn_of_appending_again(const Sync &sync);

} // namespace datahub::sync
