// The first part of a pass: read the catalogs, survey the topic, and reconcile the positions.
#pragma once

#include "datahub_fdw/sync/run/pass_loop.hpp"
#include "datahub_fdw/sync/run/start.hpp"

namespace datahub::sync {

class PassStartup {
public:
    // Sends the first requests.
    PassStartup(Run &run, SyncConfig config);

    // Whether the replies are all there.
    bool ready();

    // Needs ready(). Null if the run's verdict is not to go on.
    std::unique_ptr<PassLoop> complete();

private:
    void settle_new_fields();
    void store_first_positions();

    Run &run_;
    SyncConfig config_;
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
