#include "datahub_fdw/client/api/service.hpp"

#include <fmt/core.h>

#include "datahub_fdw/client/codec/frame.hpp"
#include "datahub_fdw/client/codec/protobuf.hpp"
#include "datahub_fdw/client/faults.hpp"

namespace datahub::client {

namespace {

constexpr int64_t versions_per_page = 100;
// A new shard is missing from the list, or unknown to a server, only for a moment.
constexpr Clock::duration brief_patience = std::chrono::seconds(3);
constexpr Clock::duration shortest_shard_pause = milliseconds(25);
constexpr Clock::duration longest_shard_pause = milliseconds(500);

// Sleeps for as long as all earlier pauses together, within the two limits above.
Task<> add_pause(Clock::duration &total)
{
    const Clock::duration pause = std::clamp(total, shortest_shard_pause, longest_shard_pause);
    total += pause;
    return sleep_for(pause);
}

std::string cursor_body(Seek type, int64_t value)
{
    JsonObject body;
    body.add("Action", "cursor");
    switch (type) {
    case Seek::Oldest:
        return body.add("Type", "OLDEST").text();
    case Seek::Latest:
        return body.add("Type", "LATEST").text();
    case Seek::Sequence:
        return body.add("Type", "SEQUENCE").add("Sequence", value).text();
    default:
        return body.add("Type", "SYSTEM_TIME").add("SystemTime", value).text();
    }
}

std::string read_body(const ReadRequest &read)
{
    if (read.format == Protocol::Json)
        return JsonObject()
            .add("Action", "sub")
            .add("Cursor", read.cursor)
            .add("Limit", read.limit)
            .text();
    std::string message;
    protozero::pbf_writer writer(message);
    writer.add_string(1, read.cursor);
    writer.add_int32(2, read.limit);
    return frame(message);
}

std::string schema_page_body(int page)
{
    return JsonObject()
        .add("Action", "ListSchema")
        .add("PageNumber", page)
        .add("PageSize", versions_per_page)
        .text();
}

} // namespace

Task<> list_versions(Session &session, const TopicRef &ref, Topic &topic)
{
    std::map<int, Schema> versions;
    bool more = true;
    for (int page = 1; more; ++page) {
        const auto add_page = [&](const Json &reply) {
            auto extended = versions; // a reply that fails halfway must leave nothing behind
            const bool another = parse_schema_page(reply, page, extended);
            versions = std::move(extended);
            return another;
        };
        more = co_await ask(session, topic_request(ref, schema_page_body(page)), add_page);
    }
    if (!topic.schema_registry)
        versions.merge(topic.versions);
    if (!versions.empty())
        topic.versions = std::move(versions);
    topic.schema = std::make_shared<Schema>(unite({}, topic.versions));
}

Task<Topic> describe_topic(Session &session, const TopicRef &ref)
{
    Topic topic = co_await ask(session, topic_request(ref), parse_topic);
    if (topic.schema_registry)
        co_await list_versions(session, ref, topic);
    co_return topic;
}

Task<std::vector<Shard>> fetch_shards(Session &session, const TopicRef &ref)
{
    return ask(session, shards_request(ref), parse_shards);
}

Task<std::optional<Cursor>> fetch_cursor(Session &session, const TopicRef &ref, int shard,
                                         Seek type, int64_t value)
{
    std::optional<Cursor> cursor;
    try {
        cursor = co_await ask(session, shard_request(ref, shard, cursor_body(type, value)),
                              parse_cursor);
    } catch (const Error &error) {
        if (!is_out_of_range(error))
            throw;
    }
    co_return cursor;
}

Protocol choose_protocol(Protocol option, const Topic &topic)
{
    if (option != Protocol::Auto)
        return option;
    return topic.batched ? Protocol::Batch : Protocol::Protobuf;
}

Compression choose_compression(Compression option)
{
    // Every server supports LZ4, and it is the fastest.
    return option == Compression::Auto ? Compression::Lz4 : option;
}

Task<ReadReply> read_page(Session &session, const TopicRef &ref, const ReadRequest &read,
                          const CellMap &cell_map)
{
    Request request = shard_request(ref, read.shard, read_body(read));
    request.format = read.format;
    request.action = "sub";
    request.subscription_id = read.subscription_id;
    request.max_reply = std::min(read.max_bytes, limits::reply_bytes);
    // Batches are compressed already.
    const bool plain = read.format == Protocol::Batch && read.compression == Compression::Auto;
    request.reply_codec = plain ? Compression::None : choose_compression(read.compression);

    ReadReply reply;
    const Session::Parser parser = [&](Bytes body) {
        reply = decode_read_reply(read.format, std::move(body), cell_map, read.max_bytes);
    };
    co_await session.call(request, parser);
    reply.page->shard = read.shard;
    co_return reply;
}

Task<> ShardWait::pause(const TopicRef &ref, int shard, const Shard *listed)
{
    if (listed == nullptr)
        return pause(no_such_shard(ref, shard));
    if (paused_ >= patience_ && listed->state_name == "INACTIVE")
        throw Error(
            ErrorKind::ShardUnavailable,
            fmt::format("DataHub {} is INACTIVE, and someone must activate it", label(ref, shard)),
            "It was still INACTIVE after request_timeout had passed.",
            "Activate the shard in the DataHub console, or ask Alibaba Cloud support. No record is "
            "skipped meanwhile.");
    if (paused_ >= patience_)
        throw Error(
            ErrorKind::ShardUnavailable,
            fmt::format("DataHub {} is unavailable", label(ref, shard)),
            fmt::format("It was still {} after request_timeout had passed.", listed->state_name),
            "A shard is unavailable for a while when it splits or merges. Try again.");
    return add_pause(paused_);
}

Task<> ShardWait::pause(const Error &service_error)
{
    if (paused_briefly_ < std::min(patience_, brief_patience))
        return add_pause(paused_briefly_);
    if (service_error.passing())
        throw Error(service_error);
    throw Error(ErrorKind::ShardUnavailable, service_error.message(), service_error.detail(),
                "The shard may be splitting or merging. Try again.");
}

} // namespace datahub::client
