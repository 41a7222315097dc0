// The second part of a pass: commit batch after batch, and watch for what would end it.
#pragma once

#include "datahub_fdw/sync/apply/batch.hpp"
#include "datahub_fdw/sync/run/run.hpp"
#include "datahub_fdw/sync/run/shard_reader.hpp"

namespace datahub::sync {

class PassLoop {
public:
    using Clock = ShardQueue::Clock;

    // Needs as_sync(), and stored positions for all the run's shards.
    PassLoop(Run &run, SyncConfig config, client::Client client, client::TopicSurvey survey,
             std::unique_ptr<Decoder> decoder, MergeRules rules);

    // Does one thing, or else gives the time until which there is nothing to do without news.
    std::optional<Clock::time_point> step();

    int64 backlog() const;
    bool throttled() const { return client::is_throttled(client_); }

private:
    // A batch takes one transaction, unless its pace asks for more.
    struct Work {
        Batch batch;
        Pace pace;
        size_t done = 0; // changes that are committed
    };

    std::vector<ShardQueue> make_queues(const Positions &positions, bool has_pairs);
    void watch_shards();
    void note_ends_seen();
    void commit(Work &work);
    bool positions_are_unmoved(const Positions &positions);
    Totals save_positions(const Work &work, const BatchResult &result);
    bool is_in_turn(const Batch &batch, const Change &change, const Positions &positions);
    bool has_tie(const Batch &batch, const Change &change);
    void postpone(const Change &change);
    void handle_failure(const ShardQueue &queue);
    void finish();

    Run &run_;
    const SyncConfig config_;
    const client::Client client_;
    const client::TopicSurvey survey_;
    client::TopicReader topic_reader_;
    std::map<int, ShardReader> readers_; // with those that are borrowed
    std::optional<Merger> merger_;
    std::optional<Work> unfinished_;
    std::optional<std::pair<int64, int>> last_without_tie_; // a time and a shard
    client::Future<std::vector<client::Shard>> listing_;
    Clock::time_point next_listing_;
    Clock::time_point next_review_;
};

} // namespace datahub::sync
