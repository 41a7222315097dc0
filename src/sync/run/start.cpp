#include <set>

#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/run/start.hpp"

extern "C" {
#include "utils/timestamp.h"
}

namespace datahub::sync {
namespace {

// Someone who writes now() means now, though the clocks differ a little.
constexpr int64 clock_tolerance = 60'000;

} // namespace

StartAt with_subscription(StartAt start, const Sync &sync, const Properties &properties)
{
    if (start.kind != StartAt::Kind::Subscription)
        return start;
    if (properties.subscription.empty())
        throw pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "start_at is \"subscription\", but the sync has no subscription")
            .hint(fmt::format(
                "Set the sync's key \"subscription\" with datahub.set_sync_property. "
                "To find the id, as the source's owner: SELECT * FROM datahub.subscriptions({})",
                pg::sql_literal(sync.source_name)));
    start.subscription = properties.subscription;
    return start;
}

StartSearch::StartSearch(const client::Client &client, const client::TopicRef &topic,
                         const client::TopicSurvey &survey, const StartAt &start)
    : survey_(survey), start_(start)
{
    if (start.kind == StartAt::Kind::Subscription)
        takeover_.emplace(client, topic, start.subscription);
    if (start.kind != StartAt::Kind::Time)
        return;
    const int64 here = start_at_time(GetCurrentTimestamp()).time;
    const int64 now = client.server_time_ms().value_or(here);
    if (start.time > std::max(here, now) + clock_tolerance)
        throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE, "start_at lies in the future")
            .detail("Starting now would apply records from before that time.")
            .hint("Check its time zone, or use 'latest'.");

    beyond_retention_ = start.time < now - survey.topic.lifecycle_days * milliseconds_per_day;
    for (const client::ShardExtent &extent : survey.shards)
        seeks_.push_back(client.sequence_at(topic, extent.shard.id, start.time));
}

bool StartSearch::ready()
{
    if (takeover_ && !takeover_->ready(survey_))
        return false;
    if (takeover_ && takeover_->is_unused()) {
        takeover_.reset();
        start_.kind = StartAt::Kind::Oldest;
    }
    return std::ranges::all_of(seeks_, &client::Future<int64_t>::ready);
}

std::vector<ShardPosition> StartSearch::take_positions(Expired expired)
{
    const bool is_gap = beyond_retention_ && expired == Expired::AreAGap;
    std::vector<ShardPosition> positions;
    for (size_t i = 0; i < survey_.shards.size(); i++) {
        const client::ShardExtent &extent = survey_.shards[i];
        int64 sequence =
            start_.kind == StartAt::Kind::Latest ? extent.end_sequence : extent.oldest_sequence;
        if (start_.kind == StartAt::Kind::Time)
            sequence = seeks_[i].get();
        if (is_gap && sequence <= extent.oldest_sequence)
            sequence = 0;
        ShardPosition &position = positions.emplace_back();
        position.shard = extent.shard.id;
        position.next = takeover_ ? takeover_->position_in(extent) : client::Position{sequence};
        position.floats = (start_.kind == StartAt::Kind::Oldest || beyond_retention_) &&
                          sequence > 0 && sequence == extent.oldest_sequence &&
                          sequence < extent.end_sequence;
    }
    for (const int parent : expired_parents(survey_)) {
        ShardPosition &position = positions.emplace_back();
        position.shard = parent;
        position.finished = takeover_ ? takeover_->has_passed(parent, survey_) : !is_gap;
    }
    return positions;
}

bool StartSearch::misses_history() const
{
    return (start_.kind == StartAt::Kind::Oldest || beyond_retention_) &&
           (!expired_parents(survey_).empty() ||
            std::ranges::any_of(survey_.shards, [](const client::ShardExtent &extent) {
                return extent.oldest_sequence > 0;
            }));
}

std::vector<int> expired_parents(const client::TopicSurvey &survey)
{
    std::set<int> parents;
    for (const client::ShardExtent &extent : survey.shards)
        parents.insert(extent.shard.parents.begin(), extent.shard.parents.end());
    for (const client::ShardExtent &extent : survey.shards)
        parents.erase(extent.shard.id);
    return {parents.begin(), parents.end()};
}

} // namespace datahub::sync
