// Finding where shards begin and end.
#pragma once

#include "datahub_fdw/client/api/service.hpp"

namespace datahub::client {

struct Measure {
    ShardExtent extent;
    // Both lead to the next record to be written if the shard is empty.
    Cursor oldest;
    Cursor latest;

    bool empty() const { return extent.oldest_sequence == extent.end_sequence; }
};

// Only the id of `shard` is used, and whether it is known to be closed.
Task<Measure> measure_shard(Session &session, const TopicRef &ref, const Topic &topic,
                            const Shard &shard);

// These implement Client::survey() and Client::sequence_at().
Task<TopicSurvey> survey_topic(Session &session, const TopicRef &ref,
                               const std::optional<std::vector<int>> &only_shards);
Task<int64_t> find_sequence_at(Session &session, const TopicRef &ref, int shard, int64_t time_ms);

} // namespace datahub::client
