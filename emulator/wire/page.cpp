#include "wire/page.hpp"

#include "text.hpp"
#include "wire/batch.hpp"
#include "wire/frame.hpp"

#include <protozero/pbf_writer.hpp>

namespace datahub::emulator {
namespace {

std::string cursor_at(const Page &page, size_t index)
{
    Cursor cursor = page.cursor;
    cursor.offset += index;
    return cursor.text();
}

// For the formats that have no batches.
void unpack_values(const Record &record, Row &row)
{
    row.unpack(record.packed_row());
    if (row.is_malformed_batch())
        malformed_record("The batch at sequence {} does not parse.", record.sequence);
    row.batch = {};
}

void write_json_content(JsonWriter &out, const Row &row, bool blob)
{
    out.key("Data");
    if (blob) {
        out.value(to_base64(row.cell(0).value_or("")));
    } else {
        out.array();
        for (const Cell &cell : row.cells)
            cell ? out.value(*cell) : out.null();
        out.end_array();
    }
    if (row.attributes.empty())
        return;
    out.key("Attributes").object();
    for (const auto &[key, value] : row.attributes)
        out.member(key, value);
    out.end_object();
}

std::string encode_json(const Page &page)
{
    const auto &records = page.slice.records;
    JsonWriter out;
    out.member("NextCursor", cursor_at(page, records.size()))
        .member("RecordCount", records.size())
        .member("StartSeq", page.start_sequence);
    out.key("Records").array();
    Row row;
    for (size_t i = 0; i < records.size(); i++) {
        out.object().member("SystemTime", records[i].time);
        if (page.settings->record_sequences)
            out.member("Sequence", records[i].sequence);
        out.member("NextCursor", cursor_at(page, i + 1));
        unpack_values(records[i], row);
        write_json_content(out, row, page.schemas->front().is_blob());
        out.end_object();
    }
    out.end_array();
    if (page.settings->latest_fields != "absent")
        out.member("LatestSeq", page.latest_sequence).member("LatestTime", page.latest_time);
    return out.finish();
}

// The bounds of each entry of a binary reply: a record, or the records of a sequence.
std::vector<size_t> entry_bounds(const Page &page)
{
    const auto &records = page.slice.records;
    std::vector<size_t> bounds;
    for (size_t i = 0; i < records.size(); i++)
        if (i == 0 || page.options.format == Format::protobuf || records[i].serial == 0)
            bounds.push_back(i);
    bounds.push_back(records.size());
    return bounds;
}

void write_record(std::string &out, const Page &page, size_t index)
{
    const Record &record = page.slice.records[index];
    protozero::pbf_writer entry(out);
    entry.add_string(4, cursor_at(page, index));
    entry.add_string(5, cursor_at(page, index + 1));
    entry.add_int64(6, record.sequence);
    entry.add_int64(7, record.time);
    if (Row::has_batch(record.packed_row())) {
        Row row;
        unpack_values(record, row);
        row.pack(out);
    } else {
        out += record.packed_row();
    }
    entry.add_uint32(10, record.serial);
}

void write_batch(std::string &out, const Page &page, size_t begin, size_t end)
{
    const Settings &settings = *page.settings;
    const auto records = std::span(page.slice.records).subspan(begin, end - begin);
    const bool avro =
        settings.batch_version == "auto" ? page.options.new_client : settings.batch_version == "1";
    protozero::pbf_writer entry(out);
    entry.add_string(1, cursor_at(page, begin));
    entry.add_string(2, cursor_at(page, end));
    entry.add_int64(3, records.front().sequence);
    entry.add_int64(4, records.front().time);
    entry.add_uint32(5, records.front().serial);
    entry.add_bytes(6, encode_batch(records, *page.schemas, avro ? 1 : 0, settings));
}

std::string encode_binary(const Page &page)
{
    const std::vector<size_t> bounds = entry_bounds(page);
    std::string frame = begin_frame();
    protozero::pbf_writer reply(frame);
    reply.add_string(1, cursor_at(page, bounds.back()));
    reply.add_uint64(2, bounds.size() - 1);
    reply.add_int64(3, page.start_sequence);
    std::string entry;
    for (size_t i = 0; i + 1 < bounds.size(); i++) {
        entry.clear();
        if (page.options.format == Format::protobuf)
            write_record(entry, page, bounds[i]);
        else
            write_batch(entry, page, bounds[i], bounds[i + 1]);
        reply.add_bytes(4, entry);
    }
    if (page.settings->latest_fields != "absent") {
        reply.add_int64(5, page.latest_sequence);
        reply.add_int64(6, page.latest_time);
    }
    seal_frame(frame);
    return frame;
}

} // namespace

const std::vector<std::string_view> &format_names()
{
    static const std::vector<std::string_view> names = {"json", "protobuf", "batch"};
    return names;
}

Page Page::read(const Topic &topic, const Shard &shard, uint64_t offset, const ReadOptions &options,
                std::shared_ptr<const Settings> settings)
{
    const bool batches = options.format == Format::batch;
    const SliceLimit limit{.count = options.limit,
                           .bytes = static_cast<size_t>(settings->max_page_bytes),
                           .counts_sequences = batches && settings->batch_limit == "batches",
                           .whole_sequences = batches || !settings->pages_split_sequences};
    const bool latest_known = settings->latest_fields == "present" && shard.next_sequence() > 0;
    return {.topic_identity = topic.identity,
            .cursor = {shard.id, topic.cursor_generation, offset},
            .slice = shard.slice(offset, limit),
            .schemas = topic.schemas,
            .settings = std::move(settings),
            .options = options,
            .start_sequence = shard.at(offset).sequence,
            .latest_sequence = latest_known ? shard.next_sequence() - 1 : -1,
            .latest_time = latest_known ? shard.newest_time() : -1};
}

std::string Page::encode() const
{
    try {
        return options.format == Format::json ? encode_json(*this) : encode_binary(*this);
    } catch (const ApiError &error) {
        throw ApiError("OperationDenied",
                       fmt::format("A record cannot be served in this format. {}", error.what()));
    }
}

std::string Page::cache_key() const
{
    std::string key = cursor.text() + options.encoding;
    const bool new_client = options.format == Format::batch && options.new_client;
    // Only the first version can gain fields.
    for (const uint64_t number : std::initializer_list<uint64_t>{
             topic_identity, settings->revision, schemas->front().fields.size(),
             slice.records.size(), static_cast<uint64_t>(latest_sequence),
             static_cast<uint64_t>(options.format), new_client})
        append_little_endian(key, number);
    return key;
}

} // namespace datahub::emulator
