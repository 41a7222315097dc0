// The first part of a pass: read the catalogs, survey the topic, and reconcile the positions.
#pragma once

#include "datahub_fdw/sync/run/pass_loop.hpp"
#include "datahub_fdw/sync/run/start.hpp"

namespace datahub::sync {

class RowBuilder;

class Opening {
public:
    // Sends the first requests.
    Opening(Run &run, const Setup &setup);

    // Whether the replies are all there.
    bool ready();

    // Needs ready(). Null if the run's verdict is not to go on.
    std::unique_ptr<Streaming> complete();

private:
    void settle_new_fields();
    void store_first_positions(const Setup &setup);
    Merger make_merger(const Setup &setup, const RowBuilder &builder);

    Run &run_;
    Basis basis_;
    client::Client client_;
    Positions before_survey_;
    TimestampTz survey_began_at_;
    client::Future<client::TopicSurvey> surveying_;
    std::optional<client::TopicSurvey> survey_;
    // On the sync's first run.
    std::optional<StartAt> start_at_;
    std::optional<StartSearch> start_;
};

} // namespace datahub::sync
