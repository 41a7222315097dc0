// Access to one DataHub endpoint with one set of credentials.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/future.hpp"
#include "datahub_fdw/client/topic.hpp"

namespace datahub::client {

struct Settings {
    std::string endpoint; // as the user typed it
    std::chrono::milliseconds connect_timeout{10'000};
    std::chrono::milliseconds request_timeout{60'000}; // for one attempt
    int max_retries = 8;
    std::string ca_file;
    // White space around these three is ignored.
    std::string access_id;
    std::string access_key;
    std::string security_token;
    std::string credentials_file; // wins over the three; read again when it changes

    bool operator==(const Settings &) const = default;
};

// Gives "scheme://host[:port]". Throws BadSetting. For validating options, as are the next two.
std::string normalize_endpoint(std::string_view endpoint);
// Throws BadSetting unless the name is 1 to 128 letters, digits and underscores. `what` is
// "project", "topic" or "field".
void check_name(std::string_view what, std::string_view name);
// Gives the value without the white space around it. Throws BadSetting, which names the option and
// never the value, if the rest cannot go into a header.
std::string clean_header_value(std::string_view option, std::string_view value);

struct Stats {
    uint64_t requests = 0; // retries included
    uint64_t bytes = 0;    // bodies sent and received, as on the wire
    uint64_t retries = 0;
};

// How far one request, which is not retried, got.
struct ConnectionReport {
    enum class Step { NameLookup, Connect, Tls, Reply, Done };

    Step reached = Step::NameLookup; // the step that failed, or Done
    std::optional<Error> error;      // why it failed
    std::string endpoint;            // normalised
    std::string address;             // of the server or the proxy, if it was connected to
    bool tls = false;                // the endpoint is https
    // The service's clock minus ours, to within a second or so. Unset if the reply had no Date.
    std::optional<int64_t> clock_skew_ms;
    // The service's refusal, such as Unauthorized or NoPermission. `reached` is Done all the same.
    std::optional<Error> refusal;
};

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
