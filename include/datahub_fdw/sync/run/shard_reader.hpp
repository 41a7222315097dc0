// One shard in a pass: its feed from the client, and the position that the last commit stored.
#pragma once

#include "datahub_fdw/sync/catalog/positions.hpp"
#include "datahub_fdw/sync/order/shard_queue.hpp"

namespace datahub::sync {

class ShardReader final : public PageFeed {
public:
    // The topic's reader must give DecodedPages. Without `until`, it follows the shard.
    ShardReader(client::TopicReader &topic, const ShardPosition &position, int64 surveyed_end,
                std::optional<int64> until)
        : stored(position), topic_(topic), surveyed_end_(surveyed_end), until_(until)
    {
    }

    void open() override;
    client::FeedState state() const override { return feed_->state(); }
    DecodedPagePtr take() override;
    void hurry() override { feed_->hurry(); }

    // One past the newest sequence that it has heard of.
    int64 end_sequence() const;
    // When a read last showed that end, or 0. Call it before end_sequence(), which only grows.
    int64 end_seen_time() const { return feed_ ? feed_->end_seen_time() : 0; }

    // What a batch has done in the shard.
    struct Progress {
        Entry last;   // the last record that is behind
        Entry unread; // the next, if it has arrived
        int64 max_event_time = Event::no_time;
        Totals counts;
        bool finished = false;
    };
    // The reader must be dropped if the transaction does not commit.
    void save(SyncId id, const Progress &progress, int lifecycle_days);

    ShardPosition stored;

private:
    client::TopicReader &topic_;
    const int64 surveyed_end_;
    const std::optional<int64> until_;
    std::unique_ptr<client::ShardFeed> feed_;
};

} // namespace datahub::sync
