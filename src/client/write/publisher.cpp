#include "datahub_fdw/client/write/publisher.hpp"

#include <list>
#include <mutex>

#include "datahub_fdw/client/api/management.hpp"
#include "datahub_fdw/client/io/loop.hpp"
#include "datahub_fdw/client/write/outbox.hpp"
#include "datahub_fdw/client/write/sender.hpp"

namespace datahub::client {

struct PublishChannel {
    PublishChannel(const Client &client, TopicRef target, Topic described, PublishOptions chosen)
        : session(client.session()), ref(std::move(target)), topic(std::move(described)),
          options(chosen), cell_map(topic, topic.schema)
    {
    }

    // How many outboxes have been handed over and are not yet accepted. Throws after a failure.
    size_t unfinished()
    {
        const std::lock_guard lock(mutex);
        if (error)
            std::rethrow_exception(error);
        return outboxes.size();
    }

    const std::shared_ptr<Session> session;
    const TopicRef ref;
    const Topic topic;
    const PublishOptions options;
    const CellMap cell_map;

    Outbox gathering; // the caller's alone
    Signal work;

    std::mutex mutex;           // for these two
    std::list<Outbox> outboxes; // the first is being sent
    std::exception_ptr error;
};

namespace {

// One outbox is being sent while the next one waits.
constexpr size_t most_outboxes = 2;

// Sends one outbox at a time, so that no record overtakes one that had to be sent again.
Task<> send_outboxes(PublishChannel &channel, size_t earlier_rows)
{
    Sender sender(*channel.session, channel.ref, channel.topic, channel.cell_map, channel.options,
                  earlier_rows);
    for (;;) {
        while (channel.unfinished() == 0)
            co_await channel.work.wait();
        std::unique_lock lock(channel.mutex);
        const std::span<Row> rows = channel.outboxes.front().rows();
        lock.unlock();
        co_await sender.send(rows);
        lock.lock();
        channel.outboxes.pop_front();
        wake_caller();
    }
}

Task<> run_publisher(std::shared_ptr<PublishChannel> channel, size_t earlier_rows)
{
    try {
        co_await send_outboxes(*channel, earlier_rows);
    } catch (...) {
        const std::lock_guard lock(channel->mutex);
        channel->error = std::current_exception();
    }
    wake_caller();
}

Task<std::set<int>> list_once_active(Session &session, const TopicRef &ref, int wanted)
{
    for (ShardWait wait(session);;) {
        const std::vector<Shard> shards = co_await fetch_shards(session, ref);
        std::set<int> active;
        for (const Shard &shard : shards)
            if (shard.state == ShardState::Active)
                active.insert(shard.id);
        if (active.contains(wanted))
            co_return active;
        co_await wait_for_shard(wait, ref, wanted, find_shard(shards, wanted));
    }
}

} // namespace

RecordChecker::RecordChecker(const Topic &topic, const PublishOptions &options)
    : cell_map_(topic, topic.schema), format_(choose_format(options, topic))
{
    // The limit on a request's size applies before compression.
    format_.batch_codec = Compression::None;
    if (format_.protocol != Protocol::Batch)
        cell_map_.positional_values();
}

void RecordChecker::check(const OutgoingRecord &record) const
{
    check_record(record, cell_map_, format_);
}

Future<std::set<int>> await_active_shard(const Client &client, TopicRef ref, int shard)
{
    return start(client.session(), list_once_active, std::move(ref), shard);
}

Publisher::Publisher(const Client &client, TopicRef ref, Topic topic, PublishOptions options,
                     size_t earlier_rows)
    : channel_(std::make_shared<PublishChannel>(client, std::move(ref), std::move(topic), options)),
      job_(spawn(run_publisher(channel_, earlier_rows)))
{
}

Publisher::~Publisher() = default;

void Publisher::add(const OutgoingRecord &record)
{
    channel_->unfinished();
    // Hash ranges are always ranges of MD5.
    const KeyHash hash = channel_->topic.extend_mode ? channel_->options.key_hash : KeyHash::Md5;
    if (channel_->gathering.add(record, channel_->cell_map, hash))
        return;
    flush();
    channel_->gathering.add(record, channel_->cell_map, hash);
}

bool Publisher::full() const
{
    return channel_->unfinished() >= most_outboxes;
}

void Publisher::flush()
{
    if (channel_->gathering.rows().empty())
        return;
    const std::lock_guard lock(channel_->mutex);
    post_notice({channel_, &channel_->work}); // first, since it can fail
    std::swap(channel_->outboxes.emplace_back(), channel_->gathering);
}

bool Publisher::done() const
{
    return channel_->unfinished() == 0 && channel_->gathering.rows().empty();
}

} // namespace datahub::client
