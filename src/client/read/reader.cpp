#include "datahub_fdw/client/read/reader.hpp"

#include "datahub_fdw/client/read/feed.hpp"

namespace datahub::client {

namespace {

void post_demand(const std::shared_ptr<FeedChannel> &channel)
{
    post_notice({channel, &channel->demand});
}

} // namespace

ShardFeed::ShardFeed(std::shared_ptr<FeedChannel> channel, detail::Job job)
    : channel_(std::move(channel)), job_(std::move(job))
{
}

ShardFeed::~ShardFeed() = default;

PagePtr ShardFeed::take()
{
    const std::lock_guard lock(channel_->mutex);
    if (channel_->pages.empty()) {
        if (channel_->error)
            std::rethrow_exception(channel_->error);
        return nullptr;
    }
    if (channel_->needs_room) // first, since it can fail
        post_demand(channel_);
    channel_->needs_room = false;
    PagePtr page = std::move(channel_->pages.front());
    channel_->pages.pop_front();
    channel_->queued_bytes -= page->bytes();
    ++channel_->pages_taken;
    return page;
}

FeedState ShardFeed::state() const
{
    const std::lock_guard lock(channel_->mutex);
    return channel_->state();
}

bool ShardFeed::shard_closed() const
{
    const std::lock_guard lock(channel_->mutex);
    return channel_->shard_closed;
}

std::optional<int64_t> ShardFeed::end_sequence() const
{
    const std::lock_guard lock(channel_->mutex);
    return channel_->end_sequence;
}

std::optional<int64_t> ShardFeed::latest_time() const
{
    const std::lock_guard lock(channel_->mutex);
    return channel_->latest_time;
}

int64_t ShardFeed::end_seen_time() const
{
    const std::lock_guard lock(channel_->mutex);
    return channel_->end_seen_time;
}

void ShardFeed::hurry()
{
    const std::lock_guard lock(channel_->mutex);
    if (channel_->caught_up)
        post_demand(channel_);
    channel_->caught_up = false;
    channel_->hurried = true;
}

TopicReader::TopicReader(const Client &client, TopicRef ref, Topic topic, ReadOptions options,
                         PagePreparer prepare)
    : context_(std::make_shared<ReadContext>(client.session(), std::move(ref), std::move(topic),
                                             std::move(options), std::move(prepare)))
{
}

std::unique_ptr<ShardFeed> TopicReader::open(int shard, Position from,
                                             std::optional<int64_t> until_sequence,
                                             std::optional<int64_t> previous_time, bool or_oldest)
{
    auto channel = std::make_shared<FeedChannel>(context_);
    detail::Job job =
        spawn(run_feed(channel, shard, Sequencer(from, until_sequence, previous_time), or_oldest));
    return std::make_unique<ShardFeed>(std::move(channel), std::move(job));
}

Protocol TopicReader::protocol() const
{
    return context_->protocol();
}

bool is_throttled(const Client &client)
{
    return client.session()->throttled_lately();
}

} // namespace datahub::client
