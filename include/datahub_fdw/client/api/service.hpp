// The service's calls that reading and writing are built from.
#pragma once

#include <optional>
#include <vector>

#include "datahub_fdw/client/api/session.hpp"
#include "datahub_fdw/client/codec/decode.hpp"
#include "datahub_fdw/client/codec/metadata.hpp"

namespace datahub::client {

// A call whose reply is a JSON object.
template <class Parse>
auto ask(Session &session, Request request, Parse parse) -> Task<decltype(parse(Json{}))>
{
    std::optional<decltype(parse(Json{}))> result;
    const Session::Parser parser = [&](Bytes body) {
        result.emplace(parse(parse_json_object(view(body))));
    };
    co_await session.call(request, parser);
    co_return std::move(*result);
}

// With its schema versions, if it has the registry.
Task<Topic> describe_topic(Session &session, const TopicRef &ref);
// Replaces the topic's versions with those in the registry.
Task<> list_versions(Session &session, const TopicRef &ref, Topic &topic);
Task<std::vector<Shard>> fetch_shards(Session &session, const TopicRef &ref);

enum class Seek { Oldest, Latest, Sequence, SystemTime };

// Gives nothing if the seek is out of range.
Task<std::optional<Cursor>> fetch_cursor(Session &session, const TopicRef &ref, int shard,
                                         Seek type, int64_t value = 0);

// These replace Auto with the actual choice.
Protocol choose_protocol(Protocol option, const Topic &topic);
Compression choose_compression(Compression option);

struct ReadRequest {
    int shard = 0;
    std::string cursor;
    int limit = 1;
    size_t max_bytes = limits::page_bytes;
    Protocol format = Protocol::Json;
    Compression compression = Compression::None;
    std::string subscription_id;
};

Task<ReadReply> read_page(Session &session, const TopicRef &ref, const ReadRequest &read,
                          const CellMap &cell_map);

// Paces the wait for a shard that is opening or closing, and gives up after request_timeout.
class ShardWait {
public:
    explicit ShardWait(const Session &session) : patience_(session.settings().request_timeout) {}

    // `listed` is the shard as it was last listed, or null if it was missing.
    Task<> pause(const TopicRef &ref, int shard, const Shard *listed);
    // For a service error that the list of shards does not explain. Throws it after a few seconds.
    Task<> pause(const Error &service_error);
    void reset() { paused_ = paused_briefly_ = {}; }

private:
    Clock::duration patience_;
    Clock::duration paused_{};
    Clock::duration paused_briefly_{};
};

// Finding where shards begin and end.

struct Measure {
    ShardExtent extent;
    // Both lead to the next record to be written if the shard is empty.
    Cursor oldest;
    Cursor latest;

    bool empty() const { return extent.oldest_sequence == extent.end_sequence; }
};

// Only the id of `shard` is used, and whether it is known to be closed.
Task<Measure> measure_shard(Session &session, const TopicRef &ref, const Topic &topic,
                            const Shard &shard);

// These implement Client::survey() and Client::sequence_at().
Task<TopicSurvey> survey_topic(Session &session, const TopicRef &ref,
                               const std::optional<std::vector<int>> &only_shards);
Task<int64_t> find_sequence_at(Session &session, const TopicRef &ref, int shard, int64_t time_ms);

} // namespace datahub::client
