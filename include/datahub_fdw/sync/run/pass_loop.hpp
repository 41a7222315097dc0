// The second part of a pass: commit batch after batch, and watch for what would end it.
#pragma once

#include "datahub_fdw/sync/order/merger.hpp"
#include "datahub_fdw/sync/run/run.hpp"

namespace datahub::sync {

class Streaming {
public:
    using Clock = Lane::Clock;

    Streaming(Run &run, Basis basis, client::Client client, client::TopicSurvey survey,
              Merger merger);

    // Does one thing, or else gives the time until which there is nothing to do without news.
    std::optional<Clock::time_point> step();

    int64 backlog();
    bool throttled() const { return client::is_throttled(client_); }

private:
    void watch_shards();
    void note_ends_seen();
    void commit(const Batch &batch);
    bool positions_are_unmoved();
    void handle_failure(const Lane &lane);
    void finish();

    Run &run_;
    const Basis basis_;
    const client::Client client_;
    const client::TopicSurvey survey_;
    Merger merger_;
    client::Future<std::vector<client::Shard>> listing_;
    Clock::time_point next_listing_;
    Clock::time_point next_review_;
};

} // namespace datahub::sync
