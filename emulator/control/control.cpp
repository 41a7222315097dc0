#include "control/control.hpp"

#include "api/call.hpp"
#include "api/service.hpp"
#include "server/http.hpp"
#include "text.hpp"

#include <ctime>

namespace datahub::emulator {
namespace {

constexpr const char *done = "{}";

std::string reset(State &state, const Json &)
{
    state.faults.lock()->remove(std::nullopt);
    *state.store.lock() = {};
    *state.keys.lock() = state.first_keys;
    *state.stats.lock() = {};
    state.cache.clear();
    return done;
}

std::string settings(State &state, const Json &keys)
{
    const auto store = state.store.lock();
    if (!keys.members().empty()) {
        auto changed = std::make_shared<Settings>(*store->settings);
        changed->change(keys);
        store->settings = std::move(changed);
    }
    return store->settings->to_json();
}

std::string drive_clock(State &state, const Json &keys)
{
    constexpr int64_t latest = limits::latest_time_ms;
    const auto store = state.store.lock();
    Clock &clock = store->clock;
    const int64_t time = keys.find_integer("now", 0, latest).value_or(clock.now());
    const int64_t advance = keys.find_integer("advance", -time, latest - time).value_or(0);
    if (!keys.members().empty())
        clock.set(time + advance, keys.boolean_or("frozen", clock.frozen()));
    return JsonWriter().member("now", clock.now()).member("frozen", clock.frozen()).finish();
}

std::string set_key(State &state, const Json &keys)
{
    Key key{keys.at("access_key").string(), keys.string_or("security_token"),
            keys.find_integer("expires_at").value_or(INT64_MAX)};
    if (const Json *denied = keys.find("deny"))
        for (const Json &action : denied->items())
            key.denied.insert(action.string() == "*" ? "*" : action_named(action));
    state.keys.lock()->insert_or_assign(keys.at("access_id").string(), std::move(key));
    return done;
}

std::string delete_key(State &state, const Json &keys)
{
    if (state.keys.lock()->erase(keys.at("access_id").string()) == 0)
        invalid_parameter("The access id does not exist.");
    return done;
}

std::string expire(State &state, const Json &keys)
{
    const int64_t before = keys.find_integer("before").value_or(INT64_MAX);
    const auto store = state.store.lock();
    for (Shard *shard : store->topic(TopicName::from(keys)).one_or_all(keys.find_integer("shard")))
        shard->expire_before_sequence(before);
    return done;
}

std::string expire_cursors(State &state, const Json &keys)
{
    state.store.lock()->topic(TopicName::from(keys)).cursor_generation++;
    return done;
}

std::string force_shard(State &state, const Json &keys)
{
    const auto store = state.store.lock();
    auto &shards = store->topic(TopicName::from(keys)).shards;
    Shard &shard = shards[keys.at("shard").integer(0, std::ssize(shards) - 1)];
    shard.state = upper(keys.string_or("state", shard.state));
    shard.listed = keys.boolean_or("listed", shard.listed);
    if (const Json *parents = keys.find("parents")) {
        shard.parents.clear();
        for (const Json &parent : parents->items())
            shard.parents.push_back(parent.integer());
    }
    return done;
}

std::string settle(State &state, const Json &keys)
{
    const auto store = state.store.lock();
    store->topic(TopicName::from(keys)).settle(store->clock.now());
    return done;
}

// The page at or after a place in a topic, which is moved past it. The lock is held for one page.
std::optional<Page> next_page(State &state, const TopicName &name, const ReadOptions &options,
                              Cursor &place)
{
    const auto store = state.store.lock();
    const Topic &topic = store->topic(name);
    for (; place.shard < std::ssize(topic.shards); place.shard++, place.offset = 0) {
        const Shard &shard = topic.shards[place.shard];
        const uint64_t offset = std::max(place.offset, shard.first_offset());
        if (offset < shard.end_offset()) {
            Page page = Page::read(topic, shard, offset, options, store->settings);
            place.offset = offset + page.slice.records.size();
            return page;
        }
    }
    return std::nullopt;
}

std::string warm(State &state, const Json &keys)
{
    ReadOptions options{
        Format::protobuf, true, keys.string_or("compression", "none"),
        static_cast<size_t>(
            keys.find_integer("limit", 1, limits::read_records).value_or(limits::read_records))};
    if (const Json *format = keys.find("format"))
        options.format = static_cast<Format>(format->choice(format_names()));
    if (!find_codec(options.encoding))
        invalid_parameter("'compression' must be one of none, lz4, zstd, deflate, zlib.");
    if (options.encoding == "none")
        options.encoding.clear();
    size_t pages = 0;
    for (Cursor place{}; auto page = next_page(state, TopicName::from(keys), options, place);
         pages++)
        state.cache.body(*page);
    return JsonWriter().member("pages", pages).finish();
}

std::string add_fault(State &state, const Json &keys)
{
    const Json *action = keys.find("action");
    const std::string name = action ? action_named(*action) : "";
    return JsonWriter().member("id", state.faults.lock()->add(keys, name)).finish();
}

std::string list_faults(State &state, const Json &)
{
    JsonWriter out;
    state.faults.lock()->report(out);
    return out.finish();
}

std::string remove_faults(State &state, const Json &keys)
{
    state.faults.lock()->remove(keys.find_integer("id"));
    return done;
}

std::string show_stats(State &state, const Json &)
{
    const ConnectionCounts connections = connection_counts();
    JsonWriter out;
    out.member("cpu_seconds", static_cast<double>(std::clock()) / CLOCKS_PER_SEC)
        .member("connections", connections.ever)
        .member("open_connections", connections.open)
        .member("stalled", state.stalled.load());
    state.cache.report(out);
    state.stats.lock()->report_counters(out);
    return out.finish();
}

std::string list_requests(State &state, const Json &)
{
    JsonWriter out;
    state.stats.lock()->report_requests(out);
    return out.finish();
}

std::string clear_stats(State &state, const Json &)
{
    *state.stats.lock() = {};
    return done;
}

struct ControlRoute {
    std::string_view method;
    std::string_view name;
    std::string (*handler)(State &, const Json &);
    const char *keys; // null if the handler checks them
};

constexpr ControlRoute control_routes[] = {
    {"POST", "reset", reset, ""},
    {"GET", "settings", settings, ""},
    {"POST", "settings", settings, nullptr},
    {"GET", "clock", drive_clock, ""},
    {"POST", "clock", drive_clock, "now advance frozen"},
    {"POST", "keys", set_key, "access_id access_key security_token expires_at deny"},
    {"DELETE", "keys", delete_key, "access_id"},
    {"POST", "publish", control::publish,
     "project topic records shard shared_sequence schema_version validate"},
    {"POST", "records", control::list_records, "project topic shard"},
    {"POST", "expire", expire, "project topic shard before"},
    {"POST", "expire_cursors", expire_cursors, "project topic"},
    {"POST", "shard", force_shard, "project topic shard state listed parents"},
    {"POST", "settle", settle, "project topic"},
    {"POST", "warm", warm, "project topic format compression limit"},
    {"POST", "faults", add_fault, nullptr},
    {"GET", "faults", list_faults, ""},
    {"DELETE", "faults", remove_faults, "id"},
    {"GET", "stats", show_stats, ""},
    {"DELETE", "stats", clear_stats, ""},
    {"GET", "requests", list_requests, ""},
};

Json query_keys(const Request &request)
{
    JsonWriter out;
    for (const auto &[name, value] : request.query)
        out.member(name, value);
    return Json::parse(out.finish());
}

std::string run_route(State &state, const Request &request, std::string_view name)
{
    if (request.method == "POST" && name == "load")
        return control::load(state, query_keys(request), request.body);
    for (const ControlRoute &route : control_routes)
        if (route.method == request.method && route.name == name) {
            query_keys(request).allow_only({});
            const Json keys = Json::parse(request.body);
            if (route.keys)
                keys.allow_only(split(route.keys, ' '));
            return route.handler(state, keys);
        }
    throw ApiError("NoSuchRoute", fmt::format("There is no control route {} {}.",
                                              quote(request.method), quote(name)));
}

} // namespace

Response answer_control(State &state, const Request &request)
{
    const std::string_view name = std::string_view(request.path).substr(control_prefix.size());
    try {
        if (name.starts_with("api/"))
            return answer_unchecked(state, request, name.substr(name.find('/')));
        Response response;
        response.body = std::make_shared<Body>(Body{run_route(state, request, name)});
        return response;
    } catch (const std::exception &) {
        return error_response(current_error());
    }
}

} // namespace datahub::emulator
