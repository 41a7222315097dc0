// The queue between a feed on the I/O thread and its ShardFeed on the caller's.
#pragma once

#include <deque>
#include <exception>
#include <mutex>

#include "datahub_fdw/client/io/loop.hpp"
#include "datahub_fdw/client/read/read_context.hpp"
#include "datahub_fdw/client/read/sequencer.hpp"

namespace datahub::client {

struct FeedChannel {
    explicit FeedChannel(std::shared_ptr<ReadContext> owner) : context(std::move(owner))
    {
        context->add_feed();
    }
    FeedChannel(const FeedChannel &) = delete;
    FeedChannel &operator=(const FeedChannel &) = delete;
    ~FeedChannel() { context->remove_feed(); }

    FeedState state() const
    {
        if (!pages.empty() || error)
            return FeedState::Ready;
        return ended ? FeedState::Ended : caught_up ? FeedState::CaughtUp : FeedState::Fetching;
    }

    // For the feed: makes a change, and wakes the caller if it may be waiting for that.
    template <class Change>
    void update(Change change)
    {
        std::unique_lock lock(mutex);
        const FeedState before = state();
        change();
        const bool news = state() != before && state() != FeedState::Fetching;
        lock.unlock();
        if (news)
            wake_caller();
    }

    const std::shared_ptr<ReadContext> context;
    Signal demand; // the caller has made room, or is in a hurry

    std::mutex mutex; // for all below
    std::deque<PagePtr> pages;
    size_t queued_bytes = 0;
    size_t pages_taken = 0;
    bool needs_room = false;
    bool hurried = false; // since the last read was sent
    bool caught_up = false;
    bool ended = false;
    bool shard_closed = false;
    std::exception_ptr error;
    std::optional<int64_t> end_sequence;
    std::optional<int64_t> latest_time;
    int64_t end_seen_time = 0;
};

// Fills the channel until the feed ends or fails.
Task<> run_feed(std::shared_ptr<FeedChannel> channel, int shard, Sequencer sequencer,
                bool or_oldest);

} // namespace datahub::client
