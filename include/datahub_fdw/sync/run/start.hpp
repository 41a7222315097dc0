// Where a sync begins: the positions that start_at comes to.
#pragma once

#include "datahub_fdw/client/client.hpp"
#include "datahub_fdw/sync/catalog/positions.hpp"
#include "datahub_fdw/sync/catalog/start_at.hpp"

namespace datahub::sync {

// Looks up the first position of every shard, without waiting.
class StartSearch {
public:
    StartSearch(const client::Client &client, const client::TopicRef &topic,
                const client::TopicSurvey &survey, StartAt start);

    bool ready() const;

    // What to do when the time lies beyond retention, and records since may have expired.
    enum class Expired {
        AreAGap, // start before them, so that the sync reports them as it does any gap
        ArePassed,
    };
    // Needs ready(), and can be called once.
    std::vector<ShardPosition> take_positions(Expired expired);

    // Whether records that start_at asks for may have expired.
    bool misses_history() const;

private:
    client::TopicSurvey survey_;
    StartAt start_;
    bool beyond_retention_ = false;
    std::vector<client::Future<int64_t>> seeks_;
};

// Parents that the survey names and does not list, since all their records have expired.
std::vector<int> expired_parents(const client::TopicSurvey &survey);

} // namespace datahub::sync
