// The API of subscriptions and their offsets.
#include "api/call.hpp"
#include "text.hpp"

#include <atomic>

namespace datahub::emulator::api {
namespace {

Subscription &find_subscription(const Call &call, Topic &topic)
{
    const auto found = topic.subscriptions.find(call.subscription_id);
    if (found == topic.subscriptions.end())
        throw ApiError("NoSuchSubscription",
                       fmt::format("Subscription id invalid: {}", call.subscription_id));
    return found->second;
}

void require_online(const Subscription &subscription)
{
    if (!subscription.online)
        throw ApiError("SubscriptionOffline", "The subscription is offline.");
}

// The service's ids are a time followed by five characters of both cases.
std::string new_id(int64_t now)
{
    static std::atomic<unsigned> count;
    return fmt::format("{}sB{:03X}", now, count++);
}

void write_subscription(JsonWriter &out, const Topic &topic, const std::string &id)
{
    const Subscription &subscription = topic.subscriptions.at(id);
    out.member("SubId", id)
        .member("TopicName", topic.name)
        .member("Comment", subscription.comment)
        .member("IsOwner", true)
        .member("Type", 0)
        .member("State", subscription.online ? 1 : 0)
        .member("CreateTime", subscription.create_time)
        .member("LastModifyTime", subscription.modify_time);
}

// Returns the shards that the request names, which must exist.
std::set<int64_t> named_shards(const Call &call, Topic &topic)
{
    std::set<int64_t> ids;
    if (const Json *list = call.json.find("ShardIds"))
        for (const Json &id : list->items())
            ids.insert(topic.shard(id.integer(INT64_MIN)).id);
    return ids;
}

void reply_with_offsets(Call &call, const std::map<int64_t, Offset> &offsets, bool with_sessions)
{
    JsonWriter out;
    out.key("Offsets").object();
    for (const auto &[shard, offset] : offsets) {
        out.key(std::to_string(shard)).object();
        out.member("Sequence", offset.sequence).member("Timestamp", offset.time);
        out.member("BatchIndex", offset.batch_index).member("Version", offset.version);
        if (with_sessions && call.settings->quote_session_ids)
            out.member("SessionId", std::to_string(offset.session));
        else if (with_sessions)
            out.member("SessionId", offset.session);
        out.end_object();
    }
    call.reply(out.end_object().finish());
}

// Moves the offsets that the request names, or none of them if `prepare` throws for one.
template <typename Prepare>
void move_offsets(const Call &call, Subscription &subscription, Prepare prepare)
{
    std::map<int64_t, Offset> offsets = subscription.offsets;
    for (const Json &given : call.json.at("Offsets").members()) {
        const int64_t shard = parse_number<int64_t>(given.key()).value_or(-1);
        Offset &offset = offsets[shard];
        prepare(shard, given, offset);
        offset.sequence = given.at("Sequence").integer(-1);
        offset.time = given.at("Timestamp").integer(-1);
        offset.batch_index = given.find_integer("BatchIndex").value_or(0);
    }
    subscription.offsets = std::move(offsets);
}

} // namespace

void create_subscription(Call &call)
{
    const auto store = call.state.store.lock();
    const int64_t now = store->clock.now();
    const std::string id = new_id(now);
    store->topic(call.scope.name)
        .subscriptions.emplace(id, Subscription{call.comment(), now / 1000, now / 1000});
    call.reply(JsonWriter().member("SubId", id).finish());
    call.response.status = 201;
}

void list_subscriptions(Call &call)
{
    const int64_t page = call.json.at("PageIndex").integer(1);
    const int64_t size = call.json.at("PageSize").integer(1);
    const std::string search = call.json.string_or("Search");
    const auto store = call.state.store.lock();
    const Topic &topic = store->topic(call.scope.name);
    int64_t count = 0;
    JsonWriter out;
    out.key("Subscriptions").array();
    for (const auto &[id, subscription] : topic.subscriptions) {
        const bool matches = id.find(search) != std::string::npos ||
                             subscription.comment.find(search) != std::string::npos;
        if (matches && count++ / size + 1 == page) {
            write_subscription(out.object(), topic, id);
            out.end_object();
        }
    }
    call.reply(out.end_array().member("TotalCount", count).finish());
}

void describe_subscription(Call &call)
{
    const auto store = call.state.store.lock();
    Topic &topic = store->topic(call.scope.name);
    find_subscription(call, topic);
    JsonWriter out;
    write_subscription(out, topic, call.subscription_id);
    call.reply(out.finish());
}

void update_subscription(Call &call)
{
    const auto state = call.json.find_integer("State", 0, 1);
    const auto store = call.state.store.lock();
    Subscription &subscription = find_subscription(call, store->topic(call.scope.name));
    if (call.json.find("Comment"))
        subscription.comment = call.comment();
    if (state)
        subscription.online = *state == 1;
    subscription.modify_time = store->clock.now() / 1000;
}

void delete_subscription(Call &call)
{
    const auto store = call.state.store.lock();
    Topic &topic = store->topic(call.scope.name);
    find_subscription(call, topic);
    topic.subscriptions.erase(call.subscription_id);
}

void open_offsets(Call &call)
{
    const auto store = call.state.store.lock();
    Topic &topic = store->topic(call.scope.name);
    Subscription &subscription = find_subscription(call, topic);
    require_online(subscription);
    std::map<int64_t, Offset> opened;
    for (const int64_t shard : named_shards(call, topic)) {
        subscription.offsets[shard].session++;
        opened[shard] = subscription.offsets[shard];
    }
    if (opened.empty())
        invalid_parameter("'ShardIds' must name a shard.");
    reply_with_offsets(call, opened, true);
}

void get_offsets(Call &call)
{
    const auto store = call.state.store.lock();
    Topic &topic = store->topic(call.scope.name);
    const Subscription &subscription = find_subscription(call, topic);
    const std::set<int64_t> named = named_shards(call, topic);
    std::map<int64_t, Offset> offsets;
    for (const Shard &shard : topic.shards) {
        if (!shard.listed || (!named.empty() && !named.contains(shard.id)))
            continue;
        if (subscription.offsets.contains(shard.id))
            offsets[shard.id] = subscription.offsets.at(shard.id);
        else if (call.settings->list_unused_offsets)
            offsets[shard.id] = {};
    }
    reply_with_offsets(call, offsets, false);
}

void commit_offsets(Call &call)
{
    const auto store = call.state.store.lock();
    Subscription &subscription = find_subscription(call, store->topic(call.scope.name));
    require_online(subscription);
    move_offsets(call, subscription, [](int64_t, const Json &given, const Offset &offset) {
        if (offset.session == 0)
            throw ApiError("OffsetSessionClosed", "The offset's session is not open.");
        if (given.at("SessionId").integer(INT64_MIN) != offset.session)
            throw ApiError("OffsetSessionChanged", "Another consumer has opened the offset.");
        if (given.at("Version").integer(INT64_MIN) != offset.version)
            throw ApiError("OffsetReseted", "The offset has been reset.");
    });
}

void reset_offsets(Call &call)
{
    const auto store = call.state.store.lock();
    Topic &topic = store->topic(call.scope.name);
    move_offsets(call, find_subscription(call, topic),
                 [&](int64_t shard, const Json &, Offset &offset) {
                     topic.shard(shard);
                     offset.version++;
                 });
}

} // namespace datahub::emulator::api
