#include "datahub_fdw/sync/run/takeover.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/catalog/start_at.hpp"

namespace datahub::sync {

Takeover::Takeover(const client::Client &client, client::TopicRef topic, std::string subscription)
    : client_(client), topic_(std::move(topic)), subscription_(std::move(subscription)),
      fetching_(get_offsets(client, topic_, subscription_))
{
}

bool Takeover::ready(const client::TopicSurvey &survey)
{
    if (fetching_.ready()) {
        offsets_ = fetching_.get();
        std::erase_if(offsets_, [](const auto &each) {
            return each.second.sequence < 0 && each.second.time <= 0;
        });
        for (const client::ShardExtent &extent : survey.shards)
            if (const auto found = offsets_.find(extent.shard.id); found != offsets_.end())
                look_up(survey.topic, extent, found->second);
    }
    const int64 retained_since =
        client_.server_time_ms().value_or(0) - survey.topic.lifecycle_days * milliseconds_per_day;
    for (auto &[shard, seek] : seeks_) {
        if (!seek.ready())
            continue;
        // Any record that has expired may be later than a time beyond retention.
        const int64 sequence = seek.get();
        found_[shard] = {offsets_.at(shard).time < retained_since ? 0 : sequence, 0};
    }
    for (auto &[shard, feed] : batch_rests_) {
        if (found_.contains(shard) || feed->state() == client::FeedState::Fetching)
            continue;
        const client::PagePtr rest = feed->take();
        found_[shard] = rest != nullptr ? rest->records().front().position()
                                        : client::Position{offsets_.at(shard).sequence + 1, 0};
    }
    return !fetching_.valid() && found_.size() == seeks_.size() + batch_rests_.size();
}

// Only a read shows whether the record at a batch index is the last of its batch. Index 0 says
// nothing, since a consumer that does not count the records of a batch commits that too.
void Takeover::look_up(const client::Topic &topic, const client::ShardExtent &extent,
                       const client::Offset &offset)
{
    const int shard = extent.shard.id;
    check_within(extent, offset);
    if (offset.sequence < 0)
        seeks_[shard] = client_.sequence_at(topic_, shard, offset.time);
    else if (offset.batch_index > 0 && offset.sequence >= extent.oldest_sequence)
        batch_rests_[shard] =
            client::TopicReader(client_, topic_, topic, {})
                .open(shard, {offset.sequence, offset.batch_index + 1}, offset.sequence + 1);
}

// DataHub does not compare a committed offset with the shard.
void Takeover::check_within(const client::ShardExtent &extent, const client::Offset &offset) const
{
    if (offset.sequence >= extent.end_sequence)
        throw pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                        fmt::format("the offset of subscription {} is past the end of shard {}",
                                    pg::quoted(subscription_), extent.shard.id))
            .detail(fmt::format("Its sequence is {}, but the shard ends before {}.",
                                offset.sequence, extent.end_sequence))
            .hint("If the other consumer is still running, stop it and try again. Otherwise reset "
                  "the subscription in the DataHub console.");
}

bool Takeover::is_unused() const
{
    return offsets_.empty();
}

client::Position Takeover::position_in(const client::ShardExtent &extent) const
{
    const int shard = extent.shard.id;
    if (found_.contains(shard))
        return found_.at(shard);
    return {offsets_.contains(shard) ? offsets_.at(shard).sequence + 1 : 0, 0};
}

// Consumers read a child only after its parents. An empty child proves nothing either way.
bool Takeover::has_passed(int parent, const client::TopicSurvey &survey) const
{
    bool child_waits = false;
    for (const client::ShardExtent &extent : survey.shards) {
        if (std::ranges::count(extent.shard.parents, parent) == 0)
            continue;
        if (offsets_.contains(extent.shard.id))
            return true;
        child_waits |= extent.end_sequence > 0;
    }
    return !child_waits;
}

} // namespace datahub::sync
