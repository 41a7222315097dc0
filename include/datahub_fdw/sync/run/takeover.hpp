// The positions at which another consumer of a subscription would go on.
#pragma once

#include "datahub_fdw/client/read/reader.hpp"
#include "datahub_fdw/client/subscriptions.hpp"
#include "datahub_fdw/sync/catalog/positions.hpp"

namespace datahub::sync {

// Looks them up without waiting, and without opening the subscription.
class Takeover {
public:
    Takeover(const client::Client &client, client::TopicRef topic, std::string subscription);

    bool ready(const client::TopicSurvey &survey);

    // The rest need ready().

    // Whether no consumer has committed an offset, and nobody has set one.
    bool is_unused() const;
    // A position can lie before the oldest record, and the sync then reports the gap.
    client::Position position_in(const client::ShardExtent &extent) const;
    // Whether the consumer is known to have finished a shard that has expired whole.
    bool has_passed(int parent, const client::TopicSurvey &survey) const;

private:
    void look_up(const client::Topic &topic, const client::ShardExtent &extent,
                 const client::Offset &offset);
    void check_within(const client::ShardExtent &extent, const client::Offset &offset) const;

    client::Client client_;
    client::TopicRef topic_;
    std::string subscription_;
    client::Future<client::Offsets> fetching_;
    client::Offsets offsets_; // only those with a sequence or a time
    std::map<int, client::Future<int64_t>> seeks_;
    std::map<int, std::unique_ptr<client::ShardFeed>> batch_rests_;
    std::map<int, client::Position> found_; // by those two
};

} // namespace datahub::sync
