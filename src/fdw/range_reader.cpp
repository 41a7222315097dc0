#include <utility>

#include "datahub_fdw/fdw/range_reader.hpp"
#include "datahub_fdw/pg/wait.hpp"

namespace datahub::fdw {

client::PagePtr RangeReader::Reading::take()
{
    try {
        client::PagePtr page = feed->take();
        if (page != nullptr)
            begin_at(page->records().front().sequence);
        return page;
    } catch (const client::Error &error) {
        if (error.kind() != client::ErrorKind::Gap)
            throw;
        expired = range.or_oldest && error.oldest_sequence() >= range.until;
        if (!expired)
            throw pg::Error(error).hint(
                "They were there when the scan began. Run the query again, with a "
                "condition on _system_time that leaves out the oldest records.");
        begin_at(range.until);
        return nullptr;
    }
}

void RangeReader::Reading::begin_at(int64_t sequence)
{
    if (std::exchange(range.or_oldest, false) && range.began_at != nullptr)
        *range.began_at = sequence;
}

void RangeReader::restart(size_t width, size_t widest)
{
    waiting_.clear();
    feeds_.clear();
    widest_ = std::clamp<size_t>(widest, 1, max_width);
    width_ = std::clamp<size_t>(width, 1, widest_);
}

void RangeReader::open_feeds()
{
    for (; feeds_.size() < width_ && !waiting_.empty(); waiting_.pop_front()) {
        const ShardRange &range = waiting_.front();
        feeds_.push_back(
            {range, topic_.open(range.shard, {range.from, 0}, range.until, {}, range.or_oldest)});
    }
}

client::PagePtr RangeReader::next_page()
{
    open_feeds();
    width_ = std::min(width_ + 1, widest_);
    while (!feeds_.empty()) {
        for (auto each = feeds_.begin(); each != feeds_.end(); ++each) {
            if (client::PagePtr page = each->take()) {
                std::rotate(each, each + 1, feeds_.end());
                return page;
            }
            if (each->expired || each->feed->state() == client::FeedState::Ended) {
                feeds_.erase(each);
                return nullptr;
            }
        }
        pg::wait_for_news(pg::WaitEvent::Records);
    }
    return nullptr;
}

} // namespace datahub::fdw
