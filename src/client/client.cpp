#include "datahub_fdw/client/client.hpp"

#include <fmt/core.h>

#include "datahub_fdw/client/api/management.hpp"
#include "datahub_fdw/client/api/service.hpp"
#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

// The service throttles a split in a shard's first five seconds, which can outlast max_retries.
Task<> reshard(Session &session, Request request)
{
    const Clock::time_point deadline = Clock::now() + std::chrono::seconds(6);
    for (;;) {
        const bool last_try = Clock::now() > deadline;
        try {
            co_return co_await change(session, request);
        } catch (const Error &error) {
            if (error.kind() != ErrorKind::Throttled || last_try)
                throw;
        }
        co_await sleep_for(milliseconds(500));
    }
}

Task<std::vector<std::string>> list_names(Session &session, Request request, const char *key)
{
    return ask(session, std::move(request), [key](const Json &reply) {
        std::vector<std::string> names;
        for (const Json &name : reply[key].list())
            names.push_back(name.string());
        return names;
    });
}

namespace calls {

Task<std::vector<std::string>> list_projects(Session &session)
{
    return list_names(session, projects_request(), "ProjectNames");
}

Task<std::vector<std::string>> list_topics(Session &session, const std::string &project)
{
    Request request = project_request(project);
    request.path += "/topics";
    return list_names(session, std::move(request), "TopicNames");
}

Task<> create_project(Session &session, const std::string &project, const std::string &comment)
{
    check_new_name("project", project);
    return change(session, project_request(
                               project, JsonObject().add("Comment", fit_comment(comment)).text()));
}

Task<> drop_project(Session &session, const std::string &project)
{
    return remove(session, project_request(project));
}

Task<> create_topic(Session &session, const TopicRef &ref, const TopicSpec &spec)
{
    check_new_name("topic", ref.topic);
    JsonObject body;
    body.add("Action", "create")
        .add("ShardCount", spec.shards)
        .add("Lifecycle", spec.lifecycle_days)
        .add("RecordType", spec.blob ? "BLOB" : "TUPLE")
        .add("Comment", fit_comment(spec.comment));
    Schema schema = spec.schema;
    for (Field &field : schema.fields) {
        check_new_name("field", field.name);
        if (!field.comment.empty())
            field.comment = std::string(fit_comment(field.comment));
    }
    if (!spec.blob)
        body.add("RecordSchema", schema_json(schema));
    if (spec.extend_mode)
        body.add("ExpandMode", "extend");
    return change(session, topic_request(ref, body.text()));
}

Task<> drop_topic(Session &session, const TopicRef &ref)
{
    return remove(session, topic_request(ref));
}

Task<> append_field(Session &session, const TopicRef &ref, const Field &field)
{
    check_new_name("field", field.name);
    const Topic topic = co_await describe_topic(session, ref);
    if (topic.schema->find(field.name))
        throw Error(ErrorKind::AlreadyExists, fmt::format("field {} of DataHub {} already exists",
                                                          in_quotes(field.name), label(ref)));
    JsonObject body;
    if (topic.schema_registry && !topic.versions.empty()) {
        Schema schema = topic.versions.rbegin()->second;
        schema.fields.push_back(field);
        body.add("Action", "RegisterSchema").add("RecordSchema", schema_json(schema));
    } else {
        body.add("Action", "appendfield")
            .add("FieldName", field.name)
            .add("FieldType", to_lower(type_name(field.type)));
    }
    co_await change(session, topic_request(ref, body.text()));
}

Task<> split_shard(Session &session, const TopicRef &ref, int id)
{
    const std::vector<Shard> shards = co_await fetch_shards(session, ref);
    const Shard *shard = find_shard(shards, id);
    if (shard == nullptr)
        throw no_such_shard(ref, id);
    const HashKey begin = parse_hash_key(shard->begin_hash_key);
    const HashKey middle = begin + (parse_hash_key(shard->end_hash_key) - begin) / 2;
    JsonObject body;
    body.add("Action", "split")
        .add("ShardId", std::to_string(id))
        .add("SplitKey", format_hash_key(middle));
    co_await reshard(session, shards_request(ref, body.text()));
}

Task<> merge_shards(Session &session, const TopicRef &ref, int shard, int adjacent_shard)
{
    JsonObject body;
    body.add("Action", "merge")
        .add("ShardId", std::to_string(shard))
        .add("AdjacentShardId", std::to_string(adjacent_shard));
    return reshard(session, shards_request(ref, body.text()));
}

Task<> extend_shards(Session &session, const TopicRef &ref, int total)
{
    JsonObject body;
    body.add("Action", "extend").add("ExtendMode", "TO").add("ShardNumber", total);
    return change(session, shards_request(ref, body.text()));
}

Task<ConnectionReport> probe(Session &session, const TopicRef &ref)
{
    return session.probe(topic_request(ref));
}

} // namespace calls

} // namespace

Client::Client(Settings settings) : session_(std::make_shared<Session>(std::move(settings))) {}

Future<TopicSurvey> Client::survey(TopicRef topic,
                                   std::optional<std::vector<int>> only_shards) const
{
    return start(session_, survey_topic, std::move(topic), std::move(only_shards));
}

Future<Topic> Client::describe(TopicRef topic) const
{
    return start(session_, describe_topic, std::move(topic));
}

Future<std::vector<Shard>> Client::list_shards(TopicRef topic) const
{
    return start(session_, fetch_shards, std::move(topic));
}

Future<int64_t> Client::sequence_at(TopicRef topic, int shard, int64_t time_ms) const
{
    return start(session_, find_sequence_at, std::move(topic), shard, time_ms);
}

Future<std::vector<std::string>> Client::list_projects() const
{
    return start(session_, calls::list_projects);
}

Future<void> Client::create_project(std::string project, std::string comment) const
{
    return start(session_, calls::create_project, std::move(project), std::move(comment));
}

Future<void> Client::drop_project(std::string project) const
{
    return start(session_, calls::drop_project, std::move(project));
}

Future<std::vector<std::string>> Client::list_topics(std::string project) const
{
    return start(session_, calls::list_topics, std::move(project));
}

Future<void> Client::create_topic(TopicRef topic, TopicSpec spec) const
{
    return start(session_, calls::create_topic, std::move(topic), std::move(spec));
}

Future<void> Client::drop_topic(TopicRef topic) const
{
    return start(session_, calls::drop_topic, std::move(topic));
}

Future<void> Client::append_field(TopicRef topic, Field field) const
{
    return start(session_, calls::append_field, std::move(topic), std::move(field));
}

Future<void> Client::split_shard(TopicRef topic, int shard) const
{
    return start(session_, calls::split_shard, std::move(topic), shard);
}

Future<void> Client::merge_shards(TopicRef topic, int shard, int adjacent_shard) const
{
    return start(session_, calls::merge_shards, std::move(topic), shard, adjacent_shard);
}

Future<void> Client::extend_shards(TopicRef topic, int total) const
{
    return start(session_, calls::extend_shards, std::move(topic), total);
}

Future<ConnectionReport> Client::probe(TopicRef topic) const
{
    return start(session_, calls::probe, std::move(topic));
}

const Settings &Client::settings() const
{
    return session_->settings();
}

Stats Client::stats() const
{
    return session_->stats();
}

std::optional<int64_t> Client::server_time_ms() const
{
    return session_->server_time_ms();
}

} // namespace datahub::client
