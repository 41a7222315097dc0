// Where a sync begins: the positions that start_at comes to.
#pragma once

#include "datahub_fdw/client/client.hpp"
#include "datahub_fdw/sync/catalog/positions.hpp"
#include "datahub_fdw/sync/catalog/properties.hpp"
#include "datahub_fdw/sync/catalog/start_at.hpp"
#include "datahub_fdw/sync/run/takeover.hpp"

namespace datahub::sync {

// Adds the sync's subscription if the start needs one, and throws if the sync has none.
StartAt with_subscription(StartAt start, const Sync &sync, const Properties &properties);

// Looks up the first position of every shard, without waiting.
class StartSearch {
public:
    StartSearch(const client::Client &client, const client::TopicRef &topic,
                const client::TopicSurvey &survey, const StartAt &start);

    bool ready();

    // What to do when the time lies beyond retention, and records since may have expired.
    enum class Expired {
        AreAGap, // start before them, so that the sync reports them as it does any gap
        ArePassed,
    };
    // Needs ready(), and can be called once.
    std::vector<ShardPosition> take_positions(Expired expired);

    // Whether records that start_at asks for may have expired. Needs ready().
    bool misses_history() const;

private:
    client::TopicSurvey survey_;
    StartAt start_;
    bool beyond_retention_ = false;
    std::vector<client::Future<int64_t>> seeks_;
    std::optional<Takeover> takeover_;
};

// Parents that the survey names and does not list, since all their records have expired.
std::vector<int> expired_parents(const client::TopicSurvey &survey);

} // namespace datahub::sync
