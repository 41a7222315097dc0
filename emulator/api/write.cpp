// The API of writes.
#include "api/call.hpp"
#include "text.hpp"
#include "wire/batch.hpp"
#include "wire/frame.hpp"

#include <protozero/pbf_writer.hpp>

namespace datahub::emulator::api {
namespace {

// By the record's index in the request.
using Failures = std::map<size_t, ApiError>;

// SDKs send an empty string for what they leave unset.
Destination destination(std::string_view shard, std::string_view hash_key,
                        std::string_view partition_key)
{
    if (!shard.empty()) {
        const auto id = parse_number<uint32_t>(shard);
        if (!id)
            throw ApiError("InvalidShardId", fmt::format("Invalid shard id: {}", printable(shard)));
        return {.shard = *id};
    }
    if (!hash_key.empty())
        return {.hash_key = parse_hash_key(hash_key)};
    if (!partition_key.empty())
        return {.hash_key = hash_partition_key(partition_key)};
    return {};
}

void read_json_row(const Json &record, bool blob, Row &row)
{
    row.clear();
    const Json &data = record.at("Data");
    if (data.kind() != (blob ? Json::Kind::string : Json::Kind::array))
        malformed_record("The record's type is not the topic's.");
    if (blob)
        row.cells.emplace_back(row.keep(from_base64(data.string())));
    else
        for (const Json &value : data.items())
            row.cells.push_back(value.kind() == Json::Kind::null ? Cell() : Cell(value.string()));
    if (const Json *attributes = record.find("Attributes"))
        for (const Json &attribute : attributes->members())
            row.attributes.emplace_back(attribute.key(), attribute.string());
}

// The service checks these in JSON and protobuf. A batch and the control routes can break them.
void check_service_rules(const Row &row, const Schema &schema)
{
    if (row.cells.size() != schema.fields.size())
        malformed_record("Record field size not match");
    for (size_t i = 0; i < row.cells.size(); i++) {
        const Cell &cell = row.cells[i];
        if (!cell || schema.fields[i].type != FieldType::timestamp)
            continue;
        const int64_t time = integer_value(schema.fields[i], *cell);
        if (time < limits::least_timestamp || time > limits::most_timestamp)
            malformed_record("Timestamp field value over range: {}", time);
    }
}

// `read` fills the row and returns its destination. A bad record fails alone, unless the path
// names a shard.
template <typename Read>
void add_record(const Call &call, Incoming &incoming, Failures &failures, Row &row, Read read)
{
    const size_t version = newest_version(incoming.schemas());
    incoming.check_room(1);
    try {
        const Destination where = read();
        check_service_rules(row, incoming.schemas()[version]);
        incoming.add(row, version).destination = where;
    } catch (const ApiError &error) {
        if (call.scope.shard)
            throw;
        failures.emplace(incoming.records.size(), error);
        incoming.records.push_back({}); // keeps the indexes, and is never stored
    }
}

void decode_records(const Call &call, Incoming &incoming, Failures &failures)
{
    Row row;
    if (call.format == Format::json) {
        for (const Json &record : call.json.at("Records").items())
            add_record(call, incoming, failures, row, [&] {
                read_json_row(record, incoming.schemas().front().is_blob(), row);
                return destination(record.string_or("ShardId"), record.string_or("HashKey"),
                                   record.string_or("PartitionKey"));
            });
        return;
    }
    size_t bytes_allowed = limits::write_bytes;
    for_each_field(open_frame(call.body), 1, [&](std::string_view entry) {
        const auto field = [&](uint32_t number) { return find_field(entry, number).value_or(""); };
        if (call.format == Format::batch)
            return decode_batch(field(6), call.settings->batch_sequences == "shared", bytes_allowed,
                                incoming);
        add_record(call, incoming, failures, row, [&] {
            row.unpack(entry);
            row.batch = {};
            return destination(field(1), field(2), field(3));
        });
    });
}

Incoming begin_write(const Call &call)
{
    const auto store = call.state.store.lock();
    const Topic &topic = store->topic(call.scope.name);
    call.check_format(topic);
    if (call.format == Format::batch && !call.scope.shard)
        invalid_parameter("Batches are written to the path of one shard.");
    Incoming incoming(topic);
    incoming.most_records = limits::write_records;
    return incoming;
}

// The shard of each record, or null for one that is added to the failures.
std::vector<Shard *> choose_shards(const Call &call, Topic &topic, const Incoming &incoming,
                                   Failures &failures)
{
    const auto &records = incoming.records;
    const auto fault = call.hits.find(FaultKind::fail_records);
    std::vector<Shard *> shards(records.size());
    for (size_t i = 0; i < records.size(); i++) {
        if (failures.contains(i))
            continue;
        try {
            if (fault && fault->fails_record(i, records.size()))
                throw fault->error();
            shards[i] = &topic.writable_shard(call.scope.shard ? Destination{call.scope.shard}
                                                               : records[i].destination,
                                              *call.settings);
        } catch (const ApiError &error) {
            if (call.scope.shard)
                throw;
            failures.emplace(i, error);
        }
    }
    return shards;
}

void apply_rate_limits(const Incoming &incoming, std::vector<Shard *> &shards, Failures &failures)
{
    std::map<Shard *, size_t> bytes;
    for (size_t i = 0; i < shards.size(); i++)
        if (shards[i])
            bytes[shards[i]] += incoming.records[i].size;
    std::set<Shard *> over_limit;
    for (const auto &[shard, size] : bytes)
        if (!shard->admit_write(size))
            over_limit.insert(shard);
    for (size_t i = 0; i < shards.size(); i++)
        if (over_limit.contains(shards[i])) {
            shards[i] = nullptr;
            failures.emplace(i, limit_exceeded());
        }
}

void store_records(const Call &call, const Incoming &incoming, Failures &failures)
{
    const auto store = call.state.store.lock();
    Topic &topic = store->topic(call.scope.name, incoming.topic_identity());
    std::vector<Shard *> shards = choose_shards(call, topic, incoming, failures);
    if (call.from_client && call.settings->write_rate_limits)
        apply_rate_limits(incoming, shards, failures);
    if (call.scope.shard && !failures.empty())
        throw limit_exceeded();
    const int64_t now = store->clock.now();
    for (size_t i = 0; i < shards.size(); i++)
        if (shards[i])
            incoming.store(incoming.records[i], *shards[i], now, incoming.records[i].joins);
}

std::string json_reply(const Failures &failures)
{
    JsonWriter out;
    out.member("FailedRecordCount", failures.size()).key("FailedRecords").array();
    for (const auto &[index, error] : failures)
        out.object()
            .member("Index", index)
            .member("ErrorCode", error.code)
            .member("ErrorMessage", error.what())
            .end_object();
    return out.end_array().finish();
}

std::string binary_reply(const Failures &failures)
{
    std::string frame = begin_frame();
    protozero::pbf_writer reply(frame);
    reply.add_uint64(1, failures.size());
    for (const auto &[index, error] : failures) {
        protozero::pbf_writer failure(reply, 2);
        failure.add_uint64(1, index);
        failure.add_string(2, error.code);
        failure.add_string(3, error.what());
    }
    seal_frame(frame);
    return frame;
}

} // namespace

void write(Call &call)
{
    Incoming incoming = begin_write(call);
    Failures failures;
    decode_records(call, incoming, failures);
    incoming.seal();
    store_records(call, incoming, failures);
    call.records = incoming.records.size() - failures.size();
    call.reply(call.format == Format::json ? json_reply(failures) : binary_reply(failures));
}

} // namespace datahub::emulator::api
