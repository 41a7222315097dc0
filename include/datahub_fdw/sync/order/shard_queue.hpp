// One shard, as a sync reads it.
#pragma once

#include <deque>
#include <set>

#include "datahub_fdw/client/read/reader.hpp"
#include "datahub_fdw/sync/catalog/positions.hpp"
#include "datahub_fdw/sync/order/change.hpp"

namespace datahub::sync {

std::map<int, std::set<int>> ancestors_by_shard(const client::TopicSurvey &survey);

class Lane {
public:
    // With a cut-off, the lane has nothing more to give from that sequence on.
    Lane(const client::ShardExtent &extent, std::set<int> ancestors, const ShardPosition &position,
         std::optional<int64> cut_off);

    enum class State {
        Unopened,
        Ready,    // peek() has a record
        Fetching, // it has more, or may have
        Idle,     // at the end of an active shard, or at its cut-off
        Finished, // at the end of a closed shard
        Failed,
    };
    State state();

    // Unless `stop_at_cut_off`, it reads on, so that peek() can see a partner beyond the cut-off.
    void open(client::TopicReader &reader, bool stop_at_cut_off);

    // The next record or the one after, if it has arrived. Valid while `page` is held.
    Entry peek(size_t ahead = 0)
    {
        if (!pages_.empty() && offset_ + ahead < pages_.front()->records().size())
            return {pages_.front().get(), &pages_.front()->records()[offset_ + ahead]};
        return peek_further(ahead);
    }
    // The records that are at hand, from the next on. Needs Ready.
    std::span<const client::Record> page_rest() const
    {
        return pages_.front()->records().subspan(offset_);
    }
    const client::PagePtr &page() const { return pages_.front(); }
    void pop();

    // Takes pages until it holds a record later than `time`, or there is none.
    enum class Sight { Clear, TooFar, Pending };
    Sight look_beyond(int64 time, size_t most_bytes);
    // The time of the last record that it holds.
    std::optional<int64> horizon() const;
    // Each page once, in order, and then null.
    const client::Page *next_unseen_page()
    {
        return unseen_pages_ > 0 ? pages_[pages_.size() - unseen_pages_--].get() : nullptr;
    }

    // For a before image that peek(1) has just found nothing after: whether to stop waiting for
    // its partner.
    // If not, `recheck` is brought forward to when to ask again at the latest.
    using Clock = std::chrono::steady_clock;
    bool partner_overdue(std::chrono::milliseconds patience, Clock::time_point &recheck);

    int shard() const { return stored.shard; }
    // Not only its parents: an empty one is finished at once, perhaps before its own parent.
    const std::set<int> &ancestors() const { return ancestors_; }
    // Known before the records ahead of the failure are used up.
    bool has_failed() const { return failure_.has_value(); }
    const client::Error &failure() const { return *failure_; }
    // One past the newest sequence that it has heard of.
    int64 end_sequence() const;
    // When a read last showed that end, or 0. Call it before end_sequence(), which only grows.
    int64 end_seen_time() const { return feed_ ? feed_->end_seen_time() : 0; }

    // What the last commit left in the table. pop() runs ahead of it.
    ShardPosition stored;

private:
    Entry peek_further(size_t ahead);
    bool take_page();

    std::set<int> ancestors_;
    int64 surveyed_end_;
    bool surveyed_closed_;
    std::optional<int64> cut_off_;

    std::unique_ptr<client::ShardFeed> feed_;
    client::FeedState feed_state_ = client::FeedState::Fetching; // when take_page() last failed
    std::optional<client::Error> failure_;
    std::deque<client::PagePtr> pages_;
    size_t offset_ = 0;
    size_t unseen_pages_ = 0;
    client::Position next_;

    std::optional<Clock::time_point> partner_deadline_;
    bool asked_for_partner_ = false;
};

} // namespace datahub::sync
