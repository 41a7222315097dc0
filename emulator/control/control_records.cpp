// The control routes that add and list records.
#include "control/control.hpp"
#include "control/copy_reader.hpp"
#include "text.hpp"
#include "wire/incoming.hpp"

#include <algorithm>

namespace datahub::emulator::control {
namespace {

std::string_view read_bytes(const Json &value, Row &row)
{
    if (value.kind() == Json::Kind::object)
        return row.keep(from_base64(value.at("base64").string()));
    return value.scalar();
}

void write_bytes(JsonWriter &out, std::string_view bytes, bool binary)
{
    if (binary || !is_utf8(bytes))
        out.object().member("base64", to_base64(bytes)).end_object();
    else
        out.value(bytes);
}

void read_row(const Json &record, Row &row)
{
    record.allow_only({"values", "attributes", "system_time", "partition_key"});
    row.clear();
    for (const Json &value : record.at("values").items())
        row.cells.push_back(value.kind() == Json::Kind::null ? Cell() : read_bytes(value, row));
    if (const Json *attributes = record.find("attributes"))
        for (const Json &attribute : attributes->members())
            row.attributes.emplace_back(attribute.key(), read_bytes(attribute, row));
}

void write_row(JsonWriter &out, const Row &row, bool blob)
{
    out.key("values").array();
    for (const Cell &cell : row.cells)
        if (cell)
            write_bytes(out, *cell, blob);
        else
            out.null();
    out.end_array().key("attributes").object();
    for (const auto &[key, value] : row.attributes)
        write_bytes(out.key(key), value, false);
    out.end_object();
}

JsonWriter &write_position(JsonWriter &out, int64_t shard, const Record &record)
{
    return out.member("shard", shard)
        .member("sequence", record.sequence)
        .member("system_time", record.time);
}

std::optional<int64_t> find_time(const Json &keys, std::string_view key)
{
    return keys.find_integer(key, 0, limits::latest_time_ms);
}

// A time that would be altered, or a record that would vanish at once, is a mistake in a test.
void check_time(const Store &store, const Topic &topic, int64_t newest, int64_t time)
{
    if (time < newest)
        invalid_parameter("System time {} is before that of the shard's newest record.", time);
    if (store.settings->retention && time < topic.retained_from(store.clock.now()))
        invalid_parameter(
            "System time {} is beyond retention. Set the clock, or turn the setting retention off.",
            time);
}

std::vector<Shard *> choose_shards(Topic &topic, const Incoming &incoming, const Settings &settings)
{
    std::vector<Shard *> shards;
    shards.reserve(incoming.records.size());
    for (const NewRecord &record : incoming.records)
        shards.push_back(&topic.writable_shard(record.destination, settings));
    return shards;
}

// All are checked before any record is stored.
std::vector<int64_t> choose_times(const Store &store, const Topic &topic,
                                  const std::vector<Json> &records,
                                  const std::vector<Shard *> &shards)
{
    const int64_t now = store.clock.now();
    std::map<const Shard *, int64_t> newest_times;
    std::vector<int64_t> times;
    for (size_t i = 0; i < records.size(); i++) {
        int64_t &newest =
            newest_times.try_emplace(shards[i], shards[i]->newest_time()).first->second;
        const auto given = find_time(records[i], "system_time");
        if (given)
            check_time(store, topic, newest, *given);
        newest = given.value_or(std::max(now, newest));
        times.push_back(newest);
    }
    return times;
}

void read_copy_rows(const Json &keys, std::string_view rows, Incoming &incoming)
{
    const size_t version = newest_version(incoming.schemas());
    const Schema &schema = incoming.schemas()[version];
    const Destination everywhere{keys.find_integer("shard")};
    std::optional<size_t> key_field;
    if (const Json *key = keys.find("key")) {
        std::vector<std::string_view> names;
        for (const Field &field : schema.fields)
            names.emplace_back(field.name);
        key_field = key->choice(names);
    }
    const Json *format = keys.find("format");
    CopyReader reader(rows, format && format->choice({"text", "csv"}) == 1, schema);
    Row row;
    try {
        while (reader.next(row)) {
            Destination &destination = incoming.add(row, version).destination = everywhere;
            if (key_field)
                destination.hash_key = hash_partition_key(row.cell(*key_field).value_or(""));
        }
    } catch (const ApiError &error) {
        malformed_record("Row {}: {}", incoming.records.size() + 1, error.what());
    }
    incoming.seal();
}

} // namespace

std::string publish(State &state, const Json &keys)
{
    const TopicName name = TopicName::from(keys);
    Incoming incoming(state.store.lock()->topic(name));
    incoming.validate = keys.boolean_or("validate", true);
    const bool shared = keys.boolean_or("shared_sequence", false);
    const int64_t version =
        keys.find_integer("schema_version").value_or(newest_version(incoming.schemas()));
    live_schema(incoming.schemas(), version);
    const std::vector<Json> &records = keys.at("records").items();
    Row row;
    for (const Json &record : records) {
        read_row(record, row);
        Destination &destination = incoming.add(row, version).destination;
        destination.shard = keys.find_integer("shard");
        if (const Json *key = record.find("partition_key"))
            destination.hash_key = hash_partition_key(key->scalar());
    }
    incoming.seal();

    const auto store = state.store.lock();
    Topic &topic = store->topic(name, incoming.topic_identity());
    const std::vector<Shard *> shards = choose_shards(topic, incoming, *store->settings);
    const std::vector<int64_t> times = choose_times(*store, topic, records, shards);
    std::set<const Shard *> begun;
    JsonWriter out;
    out.key("records").array();
    for (size_t i = 0; i < records.size(); i++) {
        const bool joins = shared && !begun.insert(shards[i]).second;
        const Record &stored = incoming.store(incoming.records[i], *shards[i], times[i], joins);
        write_position(out.object(), shards[i]->id, stored).end_object();
    }
    return out.end_array().finish();
}

std::string load(State &state, const Json &keys, std::string_view rows)
{
    keys.allow_only({"project", "topic", "format", "shard", "key", "repeat", "per_sequence",
                     "start_time", "end_time"});
    const TopicName name = TopicName::from(keys);
    Incoming incoming(state.store.lock()->topic(name));
    read_copy_rows(keys, rows, incoming);
    const int64_t count = std::ssize(incoming.records);
    const int64_t most_repeats = limits::loaded_records / std::max<int64_t>(count, 1);
    const int64_t total = count * keys.find_integer("repeat", 1, most_repeats).value_or(1);
    const int64_t per_sequence = keys.find_integer("per_sequence", 1, 1'000'000).value_or(1);

    const auto store = state.store.lock();
    Topic &topic = store->topic(name, incoming.topic_identity());
    const std::vector<Shard *> shards = choose_shards(topic, incoming, *store->settings);
    const int64_t end_time = find_time(keys, "end_time").value_or(store->clock.now());
    const int64_t start_time = keys.find_integer("start_time", 0, end_time).value_or(end_time);
    if (keys.find("start_time") || keys.find("end_time"))
        for (const Shard *shard : std::set(shards.begin(), shards.end()))
            check_time(*store, topic, shard->newest_time(), start_time);

    std::vector<int64_t> added(topic.shards.size());
    for (int64_t i = 0; i < total; i++) {
        Shard &shard = *shards[i % count];
        const auto elapsed = __int128{end_time - start_time} * i / std::max<int64_t>(total - 1, 1);
        incoming.store(incoming.records[i % count], shard,
                       start_time + static_cast<int64_t>(elapsed),
                       added[shard.id]++ % per_sequence != 0);
    }
    return JsonWriter().member("records", total).finish();
}

std::string list_records(State &state, const Json &keys)
{
    const auto store = state.store.lock();
    Topic &topic = store->topic(TopicName::from(keys));
    JsonWriter out;
    out.key("records").array();
    Row row;
    for (const Shard *shard : topic.one_or_all(keys.find_integer("shard"))) {
        const Slice slice = shard->slice(shard->first_offset(), {});
        for (const Record &record : slice.records) {
            row.unpack(record.packed_row());
            write_row(write_position(out.object(), shard->id, record), row,
                      topic.schemas->front().is_blob());
            out.end_object();
        }
    }
    return out.end_array().finish();
}

} // namespace datahub::emulator::control
