// Reading shards, many at once, ahead of the caller and in bounded memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "datahub_fdw/client/client.hpp"
#include "datahub_fdw/client/page.hpp"
#include "datahub_fdw/client/read/options.hpp"

namespace datahub::client {

struct FeedChannel;
class ReadContext;

// Work that the I/O thread does on each page, to spare the caller's. It must own all that it uses.
// The caller gets the page that it returns, whose bytes() count as read-ahead. That page begins at
// the record `first`, and may end early to stay near `most_bytes`. The rest is asked for later.
using PagePreparer = std::function<PagePtr(PagePtr, size_t first, size_t most_bytes)>;

// Delivers each record from its starting position exactly once and in order, or fails. Destroying
// it cancels its requests. It may outlive its TopicReader.
class ShardFeed {
public:
    ShardFeed(std::shared_ptr<FeedChannel> channel, detail::Job job);
    ShardFeed(const ShardFeed &) = delete;
    ShardFeed &operator=(const ShardFeed &) = delete;
    ~ShardFeed();

    // The next page, which is never empty, or null. Once the pages before a failure are taken, it
    // throws that Error, every time. To go on after one, such as a Gap, open a new feed.
    PagePtr take();

    // Only take() ends Ready. A feed with an until_sequence that the shard has is never CaughtUp.
    FeedState state() const;

    // Whether the feed has seen the end of a closed shard, as against its until_sequence.
    bool shard_closed() const;

    // One past the newest sequence, and the newest system time, that the feed has heard of.
    std::optional<int64_t> end_sequence() const;
    std::optional<int64_t> latest_time() const;
    // When the last read was sent whose reply showed where the shard ends, or 0 if none has. It is
    // in milliseconds since 1970, by this machine's clock.
    int64_t end_seen_time() const;

    // Makes a feed that is CaughtUp ask again now, with or without `follow`. It is Fetching until
    // a request sent after this call is answered.
    void hurry();

private:
    std::shared_ptr<FeedChannel> channel_;
    detail::Job job_;
};

// What the feeds of one topic share: the format, the schema and the memory budget.
// Reading parents before their children is the caller's business.
class TopicReader {
public:
    TopicReader(const Client &client, TopicRef ref, Topic topic, ReadOptions options,
                PagePreparer prepare = {});

    // Starts reading at once. `until_sequence` is exclusive. `previous_time` is the system time of
    // the record just before `from`, if the caller has consumed it. Besides any request's errors,
    // the feed fails with:
    //   Gap             records at or after `from` have expired, or the sequences jump
    //   PastEnd         `from` lies beyond the end of the shard
    //   TopicRecreated  the topic's create_time has changed, or the record just before `from` is
    //                   newer than previous_time
    // With `or_oldest`, expiry is no Gap until the first record is delivered: the feed starts at
    // the oldest one that it can still get, which on a busy shard is a little past the oldest
    // there is. If none is left before until_sequence, it is a Gap all the same.
    std::unique_ptr<ShardFeed> open(int shard, Position from,
                                    std::optional<int64_t> until_sequence = {},
                                    std::optional<int64_t> previous_time = {},
                                    bool or_oldest = false);

    // The format in use, never Auto. Auto falls back to Json when an old server refuses protobuf.
    Protocol protocol() const;

private:
    std::shared_ptr<ReadContext> context_;
};

// Whether DataHub has throttled one of the client's requests in the last few seconds.
bool is_throttled(const Client &client);

} // namespace datahub::client
