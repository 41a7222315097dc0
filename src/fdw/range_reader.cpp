#include "datahub_fdw/fdw/range_reader.hpp"
#include "datahub_fdw/pg/wait.hpp"

namespace datahub::fdw {
namespace {

client::PagePtr take(client::ShardFeed &feed)
{
    try {
        return feed.take();
    } catch (const client::Error &error) {
        if (error.kind() != client::ErrorKind::Gap)
            throw;
        throw pg::Error(error).hint(
            "They were there when the scan began. Run the query again, with a "
            "condition on _system_time that leaves out the oldest records.");
    }
}

} // namespace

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
        feeds_.push_back(topic_.open(range.shard, {range.from, 0}, range.until));
    }
}

client::PagePtr RangeReader::next_page()
{
    open_feeds();
    width_ = std::min(width_ + 1, widest_);
    while (!feeds_.empty()) {
        for (auto feed = feeds_.begin(); feed != feeds_.end(); ++feed) {
            if (client::PagePtr page = take(**feed)) {
                std::rotate(feed, feed + 1, feeds_.end());
                return page;
            }
            if ((*feed)->state() == client::FeedState::Ended) {
                feeds_.erase(feed);
                return nullptr;
            }
        }
        pg::wait_for_news(pg::WaitEvent::Records);
    }
    return nullptr;
}

} // namespace datahub::fdw
