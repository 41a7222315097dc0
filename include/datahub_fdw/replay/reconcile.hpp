// Comparing a sync's positions with the topic, so that nothing is lost in silence.
#pragma once

#include "datahub_fdw/catalog/positions.hpp"
#include "datahub_fdw/catalog/sync_config.hpp"

namespace datahub::sync {

// Throws unless the source still names the topic that the positions belong to.
void check_same_topic(const Sync &sync, const Source &source);
// The same for the topic itself. The positions must have been read before the survey was begun:
// later ones may rightly lie beyond it.
void check_same_topic(const Sync &sync, const Positions &earlier,
                      const client::TopicSurvey &survey);

// Throws, or under on_gap = skip warns, if a shard has lost records that were not read. It moves
// no position.
void check_no_gap(const SyncConfig &config, const Positions &earlier,
                  const client::TopicSurvey &survey);

// The hint for when positions no longer mean anything.
std::string reset_hint(const Sync &sync);

// For hints. A sync that is started is stopped for the reset, and started again.
std::string reset_command(const Sync &sync, const std::string &start_at);

// Brings the stored positions of these shards up to date with the survey: adds those of new
// shards, finishes those of closed ones, notes the lag and deals with gaps.
// Unless `stamp_all`, it writes nothing for a shard that has nothing new.
// Returns the number of sequences given up as lost.
int64 reconcile(const SyncConfig &config, ShardSubset shards, const Positions &earlier,
                const client::TopicSurvey &survey, bool stamp_all);

// The records from the position up to `resume_at` are gone. Throws, or under on_gap = skip, warns
// and moves the position. Returns their number.
int64 pass_gap(const SyncConfig &config, ShardPosition &position, int64 resume_at,
               int lifecycle_days);

} // namespace datahub::sync
