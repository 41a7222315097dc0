#include "datahub_fdw/client/read/read_context.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "datahub_fdw/client/faults.hpp"

namespace datahub::client {

namespace {

// Enough for a sync's next transaction. More would only push pages out of the processor's cache.
constexpr size_t pages_ahead = 48;
constexpr size_t least_pages_ahead_per_feed = 2;
// A new field can reach the records a moment before it reaches the description.
constexpr int most_schema_fetches = 3;

// First guesses. A batch's is cautious, since it may hold thousands of records.
constexpr size_t usual_value_bytes = 16;
constexpr size_t usual_blob_bytes = limits::kilobyte;
constexpr size_t usual_batch_records = 1000;

} // namespace

ReadContext::ReadContext(std::shared_ptr<Session> session, TopicRef ref, Topic topic,
                         ReadOptions options,
                         std::function<PagePtr(PagePtr, size_t, size_t)> prepare)
    : session_(std::move(session)), ref_(std::move(ref)), options_(std::move(options)),
      prepare_(std::move(prepare)), protocol_(choose_protocol(options_.protocol, topic)),
      topic_(std::move(topic)),
      cell_map_(std::make_shared<CellMap>(topic_, topic_.schema, options_.wanted_fields))
{
    options_.fetch_size = std::clamp(options_.fetch_size, 1, limits::read_records);
    options_.subscription_id = clean_header_value("subscription_id", options_.subscription_id);
}

ReadContext::~ReadContext()
{
    free_spare_blocks();
}

size_t ReadContext::share_bytes() const
{
    return options_.memory_budget / std::max<size_t>(feeds_, 1);
}

size_t ReadContext::share_pages() const
{
    return std::max(pages_ahead / std::max<size_t>(feeds_, 2), least_pages_ahead_per_feed);
}

size_t ReadContext::entry_bytes() const
{
    if (entry_bytes_ > 0)
        return entry_bytes_;
    const size_t values = topic_.schema->fields.size() * usual_value_bytes;
    const size_t record = sizeof(Record) + cell_map_->width * sizeof(Cell) +
                          (topic_.blob ? usual_blob_bytes : values);
    return protocol_ == Protocol::Batch ? record * usual_batch_records : record;
}

Task<ReadReply> ReadContext::read(ReadRequest &request)
{
    request.compression = options_.compression;
    request.subscription_id = options_.subscription_id;
    for (int fetches = 0;;) {
        request.format = protocol_;
        const std::shared_ptr<const CellMap> cell_map = cell_map_; // another feed may replace it
        std::optional<CellMap> confirmed;
        if (fetches == most_schema_fetches)
            confirmed.emplace(*cell_map).confirmed = true;
        const CellMap &used = confirmed ? *confirmed : *cell_map;
        try {
            co_return co_await read_page(*session_, ref_, request, used);
        } catch (const StaleSchema &) {
            if (cell_map != cell_map_)
                continue;
            if (fetches == most_schema_fetches)
                throw;
        } catch (const Error &error) {
            if (options_.protocol != Protocol::Auto || request.format != Protocol::Protobuf ||
                !is_protobuf_unknown(error))
                throw;
            protocol_ = Protocol::Json;
            continue;
        }
        if (fetches > 0)
            co_await sleep_for(backoff(fetches));
        co_await refresh_schema(fetches > 0 && request.format == Protocol::Batch);
        ++fetches;
    }
}

Task<> ReadContext::refresh_schema(bool ask_for_versions)
{
    Topic current = co_await describe_topic(*session_, ref_);
    check_create_time(current);
    // Old servers keep versions without saying that the registry is on.
    if (ask_for_versions && !current.schema_registry && !current.blob) {
        try {
            co_await list_versions(*session_, ref_, current);
        } catch (const Error &error) {
            if (error.kind() != ErrorKind::Rejected)
                throw;
        }
    }
    // A version that has since been deleted may still have records to come.
    for (const auto &[id, version] : topic_.versions)
        current.versions.try_emplace(id, version);
    if (current.versions == topic_.versions)
        co_return;
    cell_map_ = std::make_shared<CellMap>(current, cell_map_->schema, options_.wanted_fields);
    topic_.versions = std::move(current.versions);
}

Task<Measure> ReadContext::measure(int id)
{
    Shard shard;
    shard.id = id;
    shard.state = is_closed(id) ? ShardState::Closed : ShardState::Active;
    co_return co_await measure_shard(*session_, ref_, topic_, shard);
}

Task<> ReadContext::verify_topic()
{
    const Topic current = co_await ask(*session_, topic_request(ref_), parse_topic);
    check_create_time(current);
    verified_at_ = Clock::now();
}

void ReadContext::check_create_time(const Topic &current) const
{
    if (current.create_time != topic_.create_time || current.blob != topic_.blob)
        throw topic_recreated("Its creation time has changed.");
}

Error ReadContext::topic_recreated(std::string detail) const
{
    return {ErrorKind::TopicRecreated, fmt::format("DataHub {} was recreated", label(ref_)),
            std::move(detail)};
}

Task<std::vector<Shard>> ReadContext::list_shards()
{
    std::vector<Shard> shards = co_await fetch_shards(*session_, ref_);
    for (const Shard &shard : shards) {
        if (shard.state == ShardState::Closed)
            closed_.insert(shard.id);
    }
    co_return shards;
}

} // namespace datahub::client
