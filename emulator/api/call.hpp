#pragma once

#include "server/message.hpp"
#include "state/state.hpp"

namespace datahub::emulator {

// One request to the service's API, from its routing to its reply.
struct Call {
    Call(State &shared, const Request &received);

    State &state;
    const Request &request;
    std::shared_ptr<const Settings> settings;
    bool from_client = true; // not through the control routes

    // Set by route().
    void (*handler)(Call &) = nullptr;
    Scope scope;
    std::string given_name; // the last in the path, in its own case
    std::string subscription_id;
    Format format = Format::json;
    std::string body; // decompressed
    Json json;

    Hits hits;
    std::string reply_encoding;
    Response response;
    size_t limit = 0;
    size_t records = 0;

    void route(std::string_view path);
    void reply(std::string raw);
    bool is_new_client() const { return request.header("x-datahub-client-version") == "1.2"; }
    std::string comment() const;
    // These throw unless a client may give the name to something that it creates.
    void check_new_name(std::string_view name) const;
    void check_field_name(std::string_view name) const;
    // Throws if this server, or this topic, does not take the format of a read or write.
    void check_format(const Topic &topic) const;
};

// The checked name of an action, as rules and keys give it.
std::string action_named(const Json &name);

// The handlers, which throw ApiError or leave their reply in the call.
namespace api {

void list_projects(Call &call);
void create_project(Call &call);
void describe_project(Call &call);
void update_project(Call &call);
void delete_project(Call &call);
void list_topics(Call &call);
void create_topic(Call &call);
void describe_topic(Call &call);
void update_topic(Call &call);
void delete_topic(Call &call);

void append_field(Call &call);
void list_schemas(Call &call);
void get_schema(Call &call);
void register_schema(Call &call);
void delete_schema(Call &call);

void list_shards(Call &call);
void split(Call &call);
void merge(Call &call);
void extend(Call &call);

void cursor(Call &call);
void read(Call &call);
void write(Call &call);

void create_subscription(Call &call);
void list_subscriptions(Call &call);
void describe_subscription(Call &call);
void update_subscription(Call &call);
void delete_subscription(Call &call);
void open_offsets(Call &call);
void get_offsets(Call &call);
void commit_offsets(Call &call);
void reset_offsets(Call &call);

} // namespace api

} // namespace datahub::emulator
