#include "api/call.hpp"

#include "text.hpp"

#include <algorithm>

namespace datahub::emulator {
namespace {

enum class Resource : uint8_t {
    projects,
    project,
    topics,
    topic,
    shards,
    shard,
    subscriptions,
    subscription,
    offsets
};

// The path of each Resource, with * for a name.
constexpr std::string_view paths[] = {
    "/projects",
    "/projects/*",
    "/projects/*/topics",
    "/projects/*/topics/*",
    "/projects/*/topics/*/shards",
    "/projects/*/topics/*/shards/*",
    "/projects/*/topics/*/subscriptions",
    "/projects/*/topics/*/subscriptions/*",
    "/projects/*/topics/*/subscriptions/*/offsets",
};

struct Route {
    std::string_view action;
    std::string_view method;
    Resource resource;
    std::string_view wire_action; // in lower case
    void (*handler)(Call &);
};

constexpr Route routes[] = {
    {"list_projects", "GET", Resource::projects, "", api::list_projects},
    {"create_project", "POST", Resource::project, "", api::create_project},
    {"describe_project", "GET", Resource::project, "", api::describe_project},
    {"update_project", "PUT", Resource::project, "", api::update_project},
    {"delete_project", "DELETE", Resource::project, "", api::delete_project},
    {"list_topics", "GET", Resource::topics, "", api::list_topics},
    {"create_topic", "POST", Resource::topic, "", api::create_topic},
    {"create_topic", "POST", Resource::topic, "create", api::create_topic},
    {"describe_topic", "GET", Resource::topic, "", api::describe_topic},
    {"update_topic", "PUT", Resource::topic, "", api::update_topic},
    {"delete_topic", "DELETE", Resource::topic, "", api::delete_topic},
    {"append_field", "POST", Resource::topic, "appendfield", api::append_field},
    {"list_schemas", "POST", Resource::topic, "listschema", api::list_schemas},
    {"get_schema", "POST", Resource::topic, "getschema", api::get_schema},
    {"register_schema", "POST", Resource::topic, "registerschema", api::register_schema},
    {"delete_schema", "POST", Resource::topic, "deleteschema", api::delete_schema},
    {"list_shards", "GET", Resource::shards, "", api::list_shards},
    {"split", "POST", Resource::shards, "split", api::split},
    {"merge", "POST", Resource::shards, "merge", api::merge},
    {"extend", "POST", Resource::shards, "extend", api::extend},
    {"write", "POST", Resource::shards, "pub", api::write},
    {"write", "POST", Resource::shard, "pub", api::write},
    {"cursor", "POST", Resource::shard, "cursor", api::cursor},
    {"read", "POST", Resource::shard, "sub", api::read},
    {"create_subscription", "POST", Resource::subscriptions, "create", api::create_subscription},
    {"list_subscriptions", "POST", Resource::subscriptions, "list", api::list_subscriptions},
    {"describe_subscription", "GET", Resource::subscription, "", api::describe_subscription},
    {"update_subscription", "PUT", Resource::subscription, "", api::update_subscription},
    {"delete_subscription", "DELETE", Resource::subscription, "", api::delete_subscription},
    {"open_offsets", "POST", Resource::offsets, "open", api::open_offsets},
    {"get_offsets", "POST", Resource::offsets, "get", api::get_offsets},
    {"commit_offsets", "PUT", Resource::offsets, "commit", api::commit_offsets},
    {"reset_offsets", "PUT", Resource::offsets, "reset", api::reset_offsets},
};

Resource read_path(std::string_view path, Call &call)
{
    const auto segments = split(path, '/');
    std::string pattern;
    for (size_t i = 0; i < segments.size(); i++)
        pattern.append("/").append(i % 2 == 0 ? segments[i] : "*");
    const auto *found = std::ranges::find(paths, pattern);
    if (found == std::end(paths))
        throw ApiError("InvalidUriSpec",
                       fmt::format("The path {} is not in the API.", quote(path)));
    const auto resource = static_cast<Resource>(found - paths);

    if (segments.size() > 1 && !is_name(segments[1], 3, 32))
        invalid_parameter("Project name is missing or invalid:{}", printable(segments[1]));
    if (segments.size() > 3 && !is_name(segments[3], 1, limits::name_bytes))
        invalid_parameter("Topic name is missing or invalid:{}", printable(segments[3]));
    call.given_name = segments.back();
    if (segments.size() > 1)
        call.scope.name.project = lower(segments[1]);
    if (segments.size() > 3)
        call.scope.name.topic = lower(segments[3]);
    if (resource == Resource::shard)
        call.scope.shard = parse_number<int64_t>(segments[5]).value_or(-1);
    else if (segments.size() > 5)
        call.subscription_id = printable(segments[5]);
    return resource;
}

Format format_of(const Request &request)
{
    const std::string type = request.header("content-type");
    if (type == "application/x-protobuf")
        return Format::protobuf;
    return type == "application/x-binary" ? Format::batch : Format::json;
}

std::optional<Codec> http_codec(const std::string &name, const Settings &settings)
{
    const auto codec = find_codec(name);
    return codec == Codec::none || (codec == Codec::zstd && !settings.zstd) ? std::nullopt : codec;
}

std::string read_body(const Request &request, const Settings &settings)
{
    const std::string encoding = request.header("content-encoding");
    const auto size = encoding.empty()
                          ? request.body.size()
                          : parse_number<size_t>(request.header("x-datahub-content-raw-size"));
    if (!size)
        invalid_parameter("A compressed body needs x-datahub-content-raw-size.");
    if (*size > limits::write_bytes)
        invalid_parameter("The request body is larger than 4 MB.");
    if (encoding.empty())
        return std::string(request.body);
    const auto codec = http_codec(encoding, settings);
    if (!codec)
        invalid_parameter("Content-Encoding {} is not supported.", quote(encoding));
    return decompress(*codec, request.body, *size);
}

} // namespace

Call::Call(State &shared, const Request &received)
    : state(shared), request(received), settings(shared.store.lock()->settings),
      format(format_of(received))
{
    const std::string accepted = request.header("accept-encoding");
    if (settings->compress_replies && http_codec(accepted, *settings))
        reply_encoding = accepted;
}

void Call::route(std::string_view path)
{
    const Resource resource = read_path(path, *this);
    body = read_body(request, *settings);
    std::string wire_action = lower(request.header("x-datahub-request-action"));
    if (format == Format::json) {
        json = Json::parse(body);
        wire_action = lower(json.string_or("Action"));
    } else if (wire_action != "pub" && wire_action != "sub") {
        invalid_parameter("A binary request needs x-datahub-request-action pub or sub.");
    }
    const auto *found = std::ranges::find_if(routes, [&](const Route &each) {
        return each.method == request.method && each.resource == resource &&
               each.wire_action == wire_action;
    });
    if (found == std::end(routes))
        invalid_parameter("There is no {} with action {} on {}.", quote(request.method),
                          quote(wire_action), quote(path));
    scope.action = found->action;
    handler = found->handler;
}

void Call::reply(std::string raw)
{
    response.body = std::make_shared<Body>(encode_body(std::move(raw), reply_encoding));
}

std::string Call::comment() const
{
    std::string text = json.string_or("Comment");
    if (text.size() > limits::comment_bytes)
        invalid_parameter("The comment must have at most 1024 bytes.");
    return text;
}

// The control routes are exempt, so that a test can set up names that a client cannot create.
void Call::check_new_name(std::string_view name) const
{
    if (from_client && (name.empty() || !std::isalpha(static_cast<unsigned char>(name.front()))))
        invalid_parameter("The name {} does not begin with a letter.", quote(name));
}

void Call::check_field_name(std::string_view name) const
{
    // DataWorks creates fields such as _operation_type_.
    if (!name.starts_with('_'))
        check_new_name(name);
    if (from_client && same_name(name, "system_time"))
        invalid_parameter("The field name system_time is reserved.");
}

void Call::check_format(const Topic &topic) const
{
    if (format != Format::json && settings->binary_formats == "malformed_record")
        malformed_record("The request is malformed.");
    if (format != Format::json && settings->binary_formats == "parse_failed")
        invalid_parameter("Parse body failed, Offset: 0");
    const bool batch = format == Format::batch;
    if (batch && scope.action == "read" && settings->batch_needs_new_client && !is_new_client())
        invalid_parameter("Batch reads need x-datahub-client-version 1.2.");
    if (settings->wrong_format == "refuse" && batch != topic.is_batch())
        invalid_parameter("The topic {} the batch protocol.",
                          batch ? "does not support" : "supports only");
}

std::string action_named(const Json &name)
{
    std::vector<std::string_view> actions;
    for (const Route &route : routes)
        if (actions.empty() || actions.back() != route.action)
            actions.push_back(route.action);
    return std::string(actions[name.choice(actions)]);
}

} // namespace datahub::emulator
