// Access to one DataHub endpoint with one set of credentials.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/future.hpp"
#include "datahub_fdw/client/settings.hpp"
#include "datahub_fdw/client/topic.hpp"

namespace datahub::client {

struct TopicSpec {
    bool blob = false;
    Schema schema;
    int shards = 1;
    int lifecycle_days = 7;
    std::string comment;      // a default is sent if empty; cut to 1,024 bytes
    bool extend_mode = false; // see Topic
};

class Session;

// Cheap to make and to copy: connections belong to the process. Copies share their Stats.
// Only the constructor throws Error; the calls report through their Future.
class Client {
public:
    explicit Client(Settings settings); // throws BadSetting

    // The topic, and where each shard begins and ends. Waits a while for Unavailable shards.
    // With `only_shards`, the others are left out and not waited for.
    Future<TopicSurvey> survey(TopicRef topic,
                               std::optional<std::vector<int>> only_shards = {}) const;
    Future<Topic> describe(TopicRef topic) const;
    // Parents before children, otherwise by id. Does not wait for Unavailable shards.
    Future<std::vector<Shard>> list_shards(TopicRef topic) const;
    // The first retained sequence at or after the time, or the end of the shard. Takes any time.
    Future<int64_t> sequence_at(TopicRef topic, int shard, int64_t time_ms) const;

    Future<std::vector<std::string>> list_projects() const;
    Future<void> create_project(std::string project, std::string comment = {}) const;
    Future<void> drop_project(std::string project) const;
    Future<std::vector<std::string>> list_topics(std::string project) const;
    Future<void> create_topic(TopicRef topic, TopicSpec spec) const;
    Future<void> drop_topic(TopicRef topic) const;
    // Registers a new schema version where the topic has versions.
    Future<void> append_field(TopicRef topic, Field field) const;
    // Splits in the middle of the shard's range.
    Future<void> split_shard(TopicRef topic, int shard) const;
    Future<void> merge_shards(TopicRef topic, int shard, int adjacent_shard) const;
    Future<void> extend_shards(TopicRef topic, int total) const;

    // Describes the topic once, to tell name lookup, connecting, TLS and the clock apart.
    Future<ConnectionReport> probe(TopicRef topic) const;

    const Settings &settings() const;
    Stats stats() const;
    // A lower bound on the service's clock: the last Date header, plus the time since.
    std::optional<int64_t> server_time_ms() const;

    // For the client's own classes.
    const std::shared_ptr<Session> &session() const { return session_; }

private:
    std::shared_ptr<Session> session_;
};

} // namespace datahub::client
