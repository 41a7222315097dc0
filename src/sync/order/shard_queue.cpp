#include "datahub_fdw/sync/order/shard_queue.hpp"

namespace datahub::sync {

std::map<int, std::set<int>> ancestors_by_shard(const client::TopicSurvey &survey)
{
    std::map<int, std::set<int>> ancestors;
    for (const client::ShardExtent &extent : survey.shards) {
        std::set<int> &own = ancestors[extent.shard.id];
        for (const int parent : extent.shard.parents) {
            own.insert(parent);
            own.insert(ancestors[parent].begin(), ancestors[parent].end());
        }
    }
    return ancestors;
}

Lane::Lane(const client::ShardExtent &extent, std::set<int> ancestors,
           const ShardPosition &position, std::optional<int64> cut_off)
    : stored(position), ancestors_(std::move(ancestors)), surveyed_end_(extent.end_sequence),
      surveyed_closed_(extent.shard.state == client::ShardState::Closed), cut_off_(cut_off),
      next_(position.next)
{
}

Lane::State Lane::state()
{
    if (stored.finished || (surveyed_closed_ && next_.sequence >= surveyed_end_))
        return State::Finished;
    if (cut_off_ && next_.sequence >= *cut_off_)
        return State::Idle;
    if (!feed_)
        return State::Unopened;
    if (peek())
        return State::Ready;

    if (!failure_ && feed_state_ == client::FeedState::Ended && next_.sequence < surveyed_end_)
        failure_.emplace(client::ErrorKind::BadReply,
                         "shard " + std::to_string(shard()) + " ended at sequence " +
                             std::to_string(next_.sequence) + ", before its newest record",
                         "", "Try again: the sync goes on from there.");
    if (failure_)
        return State::Failed;
    if (feed_state_ == client::FeedState::Ended)
        return State::Finished;
    return feed_state_ == client::FeedState::CaughtUp && next_.sequence >= surveyed_end_
               ? State::Idle
               : State::Fetching;
}

void Lane::open(client::TopicReader &reader, bool stop_at_cut_off)
{
    feed_ = reader.open(shard(), next_, stop_at_cut_off ? cut_off_ : std::nullopt, stored.last_time,
                        stored.floats);
}

Entry Lane::peek_further(size_t ahead)
{
    size_t index = offset_ + ahead;
    for (size_t page = 0; page < pages_.size() || take_page(); page++) {
        const auto records = pages_[page]->records();
        if (index < records.size())
            return {pages_[page].get(), &records[index]};
        index -= records.size();
    }
    return {};
}

bool Lane::take_page()
{
    if (!feed_ || failure_)
        return false;
    // The state is read first and once: if it is not Ready, it describes the end of what we hold.
    feed_state_ = feed_->state();
    if (feed_state_ != client::FeedState::Ready)
        return false;
    try {
        pages_.push_back(feed_->take());
        unseen_pages_++;
        return true;
    } catch (const client::Error &error) {
        failure_ = error;
        return false;
    }
}

void Lane::pop()
{
    const auto records = pages_.front()->records();
    next_ = records[offset_].next_position();
    if (++offset_ == records.size()) {
        pages_.pop_front();
        unseen_pages_ = std::min(unseen_pages_, pages_.size());
        offset_ = 0;
    }
    partner_deadline_.reset();
    asked_for_partner_ = false;
}

Lane::Sight Lane::look_beyond(int64 time, size_t most_bytes)
{
    while (horizon() <= time) {
        size_t bytes = 0;
        for (const client::PagePtr &page : pages_)
            bytes += page->bytes();
        if (bytes >= most_bytes)
            return Sight::TooFar;
        if (!take_page())
            return feed_ && !failure_ && feed_state_ == client::FeedState::Fetching ? Sight::Pending
                                                                                    : Sight::Clear;
    }
    return Sight::Clear;
}

std::optional<int64> Lane::horizon() const
{
    if (pages_.empty())
        return std::nullopt;
    return pages_.back()->records().back().system_time;
}

bool Lane::partner_overdue(std::chrono::milliseconds patience, Clock::time_point &recheck)
{
    // After a gap there is no partner to be had. After another failure there may be.
    if (failure_)
        return failure_->kind() == client::ErrorKind::Gap;
    if (feed_state_ != client::FeedState::CaughtUp)
        return feed_state_ == client::FeedState::Ended;

    const Clock::time_point now = Clock::now();
    if (!partner_deadline_)
        partner_deadline_ = now + patience;
    if (now < *partner_deadline_) {
        recheck = std::min(recheck, *partner_deadline_);
        return false;
    }
    // The last reply may be old, as in an outage. Only one asked for from now on settles it.
    if (!std::exchange(asked_for_partner_, true)) {
        feed_->hurry();
        return false;
    }
    return true;
}

int64 Lane::end_sequence() const
{
    const int64 heard = feed_ ? feed_->end_sequence().value_or(0) : 0;
    return std::max({surveyed_end_, heard, stored.end_sequence.value_or(0)});
}

} // namespace datahub::sync
