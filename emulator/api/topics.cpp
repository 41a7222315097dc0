// The API of projects and topics.
#include "api/call.hpp"

#include "text.hpp"

namespace datahub::emulator::api {
namespace {

template <typename Named>
std::string name_list(std::string_view key, const Named &all)
{
    JsonWriter out;
    out.key(key).array();
    for (const auto &each : all)
        out.value(each.second.name);
    return out.end_array().finish();
}

Topic read_topic(const Call &call)
{
    const Json &request = call.json;
    Topic topic;
    topic.comment = call.comment();
    topic.lifecycle_days = request.at("Lifecycle").integer(1, limits::lifecycle_days);
    const bool blob = request.at("RecordType").choice({"TUPLE", "BLOB"}) == 1;
    topic.schemas = std::make_shared<Schemas>(
        1, blob ? Schema::blob() : Schema::parse(request.at("RecordSchema").string()));
    for (const Field &field : topic.schemas->front().fields)
        call.check_field_name(field.name);
    if (!request.string_or("ExpandMode").empty())
        topic.extends = request.at("ExpandMode").choice({"split", "extend"}) == 1;
    topic.has_registry = request.boolean_or("EnableSchemaRegistry", false);
    if (const Json *config = request.find("ExtraConfig"))
        for (const Json &member : config->members())
            topic.extra_config.emplace_back(member.key(), member.string());
    topic.extend(request.at("ShardCount").integer(1, limits::active_shards));
    topic.settle(0);
    return topic;
}

} // namespace

void list_projects(Call &call)
{
    call.reply(name_list("ProjectNames", call.state.store.lock()->projects));
}

void create_project(Call &call)
{
    call.check_new_name(call.given_name);
    const auto store = call.state.store.lock();
    const Project project{call.given_name, call.comment(), store->clock.now() / 1000};
    if (!store->projects.try_emplace(call.scope.name.project, project).second)
        throw ApiError("ProjectAlreadyExist",
                       fmt::format("Project {} already exists.", quote(project.name)));
    call.response.status = 201;
}

void describe_project(Call &call)
{
    const auto store = call.state.store.lock();
    const Project &project = store->project(call.scope.name.project);
    call.reply(JsonWriter()
                   .member("Comment", project.comment)
                   .member("CreateTime", project.create_time)
                   .member("LastModifyTime", project.create_time)
                   .finish());
}

void update_project(Call &call)
{
    call.state.store.lock()->project(call.scope.name.project).comment = call.comment();
}

void delete_project(Call &call)
{
    const auto store = call.state.store.lock();
    if (!store->project(call.scope.name.project).topics.empty())
        throw ApiError("OperationDenied", "A project that has topics cannot be deleted.");
    store->projects.erase(call.scope.name.project);
}

void list_topics(Call &call)
{
    const auto store = call.state.store.lock();
    call.reply(name_list("TopicNames", store->project(call.scope.name.project).topics));
}

void create_topic(Call &call)
{
    call.check_new_name(call.given_name);
    Topic topic = read_topic(call);
    topic.name = call.given_name;
    const auto store = call.state.store.lock();
    for (Shard &shard : topic.shards)
        shard.created_at = call.from_client ? store->clock.now() : 0;
    store->add_topic(call.scope.name, std::move(topic));
    call.response.status = 201;
}

void describe_topic(Call &call)
{
    const auto store = call.state.store.lock();
    const Topic &topic = store->topic(call.scope.name);
    const Schema &schema = (*topic.schemas)[newest_version(*topic.schemas)];
    JsonWriter out;
    out.member("Comment", topic.comment)
        .member("CreateTime", topic.create_time)
        .member("LastModifyTime", topic.modify_time)
        .member("Lifecycle", topic.lifecycle_days)
        .member("ShardCount", topic.open_shards())
        .member("ExpandMode", topic.extends ? "extend" : "")
        .member("RecordType", schema.is_blob() ? "BLOB" : "TUPLE");
    if (!schema.is_blob())
        out.member("RecordSchema", schema.to_json(*call.settings));
    if (call.settings->topic_extras) {
        out.member("EnableSchemaRegistry", topic.has_registry).key("ExtraConfig").object();
        for (const auto &[key, value] : topic.extra_config)
            out.member(key, value);
        out.end_object();
    }
    call.reply(out.finish());
}

void update_topic(Call &call)
{
    const auto days = call.json.find_integer("Lifecycle", 1, limits::lifecycle_days);
    const auto store = call.state.store.lock();
    Topic &topic = store->topic(call.scope.name);
    if (call.json.find("Comment"))
        topic.comment = call.comment();
    topic.lifecycle_days = days.value_or(topic.lifecycle_days);
    topic.modify_time = store->clock.now() / 1000;
}

void delete_topic(Call &call)
{
    call.state.store.lock()->remove_topic(call.scope.name);
}

} // namespace datahub::emulator::api
