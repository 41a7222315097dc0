// The API of cursors and reads.
#include "api/call.hpp"
#include "wire/frame.hpp"

namespace datahub::emulator::api {
namespace {

std::optional<Position> seek(const Call &call, const Shard &shard, int64_t now)
{
    enum Type : uint8_t { oldest, latest, sequence, system_time };
    switch (call.json.at("Type").choice({"OLDEST", "LATEST", "SEQUENCE", "SYSTEM_TIME"})) {
    case oldest:
        return shard.oldest(*call.settings);
    case latest:
        return shard.latest(*call.settings);
    case sequence:
        return shard.seek_sequence(call.json.at("Sequence").integer(INT64_MIN), *call.settings);
    default:
        return shard.seek_time(call.json.at("SystemTime").integer(INT64_MIN), now);
    }
}

// Sets the call's limit and returns its cursor.
Cursor read_request(Call &call)
{
    std::string_view cursor;
    int64_t limit = 1;
    if (call.format == Format::json) {
        cursor = call.json.at("Cursor").string();
        limit = call.json.at("Limit").integer(INT64_MIN);
    } else {
        const std::string_view message = open_frame(call.body);
        cursor = find_field(message, 1).value_or("");
        protozero::pbf_reader reader(message.data(), message.size());
        while (reader.next(2, protozero::pbf_wire_type::varint))
            limit = reader.get_int64();
    }
    if (limit < 1 || limit > limits::read_records)
        invalid_parameter("The limit must be from 1 to 1000.");
    call.limit = limit;
    return Cursor::parse(cursor);
}

Page read_page(Call &call)
{
    const auto store = call.state.store.lock();
    Topic &topic = store->topic(call.scope.name);
    call.check_format(topic);
    const Shard &shard = topic.readable_shard(call.scope.shard.value_or(-1), *call.settings);
    const Cursor cursor = read_request(call);
    if (cursor.shard != shard.id || cursor.offset > shard.end_offset())
        throw ApiError("InvalidCursor", "The cursor is invalid.");
    if (cursor.generation != topic.cursor_generation || cursor.offset < shard.first_offset())
        throw ApiError("InvalidCursor", "The cursor is expired.");
    if (cursor.offset == shard.end_offset() && !shard.active())
        throw ApiError("InvalidShardOperation",
                       "The specified shard is sealed and read to its end.");

    ReadOptions options{call.format, call.is_new_client(), call.reply_encoding, call.limit};
    if (const auto fault = call.hits.find(FaultKind::short_page))
        options.limit = std::min(options.limit, fault->records);
    return Page::read(topic, shard, cursor.offset, options, call.settings);
}

} // namespace

void cursor(Call &call)
{
    const auto store = call.state.store.lock();
    Topic &topic = store->topic(call.scope.name);
    const Shard &shard = topic.readable_shard(call.scope.shard.value_or(-1), *call.settings);
    const auto position = seek(call, shard, store->clock.now());
    if (!position)
        throw ApiError(call.settings->seek_error, "The seek request is out of range.");
    call.reply(
        JsonWriter()
            .member("Cursor", Cursor{shard.id, topic.cursor_generation, position->offset}.text())
            .member("RecordTime", position->time)
            .member("Sequence", position->sequence)
            .finish());
}

void read(Call &call)
{
    const Page page = read_page(call);
    call.response.body = call.state.cache.body(page);
    call.records = page.slice.records.size();
}

} // namespace datahub::emulator::api
