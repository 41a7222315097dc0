// The API of shards.
#include "api/call.hpp"

#include <algorithm>

namespace datahub::emulator::api {
namespace {

constexpr const char *no_neighbour = "4294967295";
constexpr int refresh_interval_ms = 300'000;

JsonWriter &write_range(JsonWriter &out, const Shard &shard)
{
    return out.member("ShardId", std::to_string(shard.id))
        .member("BeginHashKey", hash_key_text(shard.begin_key))
        .member("EndHashKey", hash_key_text(shard.end_key));
}

std::string neighbour(const Topic &topic, const Shard &shard, HashKey key, HashKey Shard::*edge)
{
    if (shard.open())
        for (const Shard &other : topic.shards)
            if (other.*edge == key && other.open())
                return std::to_string(other.id);
    return no_neighbour;
}

void write_shard(JsonWriter &out, const Topic &topic, const Shard &shard)
{
    write_range(out.object(), shard)
        .member("State", shard.state)
        .member("LeftShardId", neighbour(topic, shard, shard.begin_key, &Shard::end_key))
        .member("RightShardId", neighbour(topic, shard, shard.end_key, &Shard::begin_key));
    if (shard.closed_time)
        out.member("ClosedTime", shard.closed_time);
    out.key("ParentShardIds").array();
    for (const int64_t parent : shard.parents)
        out.value(std::to_string(parent));
    out.end_array().end_object();
}

template <typename Change>
void reshard(Call &call, Change change)
{
    const auto store = call.state.store.lock();
    Topic &topic = store->topic(call.scope.name);
    const size_t old_shards = topic.shards.size();
    change(topic, store->clock.now());
    for (size_t i = old_shards; call.from_client && i < topic.shards.size(); i++)
        topic.shards[i].created_at = store->clock.now();
    if (!call.settings->hold_shards)
        topic.settle(store->clock.now());
}

} // namespace

void list_shards(Call &call)
{
    const auto store = call.state.store.lock();
    const Topic &topic = store->topic(call.scope.name);
    const bool ascending = call.settings->shard_order == "ascending";
    JsonWriter out;
    out.member("Protocol", "http1.1").member("Interval", refresh_interval_ms).key("Shards").array();
    for (size_t i = 0; i < topic.shards.size(); i++)
        if (const Shard &shard = topic.shards[ascending ? i : topic.shards.size() - 1 - i];
            shard.listed)
            write_shard(out, topic, shard);
    call.reply(out.end_array().finish());
}

void split(Call &call)
{
    const std::string key = call.json.string_or("SplitKey");
    reshard(call, [&](Topic &topic, int64_t now) {
        const int64_t id = call.json.at("ShardId").integer();
        const int64_t created_at = topic.shard(id).created_at;
        if (call.from_client && created_at > 0 && now - created_at < call.settings->split_wait_ms)
            throw ApiError("LimitExceeded", "The shard is too new to be split.");
        JsonWriter out;
        out.key("NewShards").array();
        for (const Shard *child :
             topic.split(id, key.empty() ? std::nullopt : std::optional(parse_hash_key(key))))
            write_range(out.object(), *child).end_object();
        call.reply(out.end_array().finish());
    });
}

void merge(Call &call)
{
    reshard(call, [&](Topic &topic, int64_t) {
        JsonWriter out;
        write_range(out, topic.merge(call.json.at("ShardId").integer(),
                                     call.json.at("AdjacentShardId").integer()));
        call.reply(out.finish());
    });
}

void extend(Call &call)
{
    const Json *mode = call.json.find("ExtendMode");
    const bool relative = mode && mode->choice({"TO", "BY"}) == 1;
    const size_t number = call.json.at("ShardNumber").integer(1, limits::active_shards);
    reshard(call, [&](Topic &topic, int64_t) {
        topic.extend(number + (relative ? topic.open_shards() : 0));
    });
}

} // namespace datahub::emulator::api
