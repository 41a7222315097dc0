#include "client_wire.hpp"

#include "datahub_fdw/client/codec/encode.hpp"
#include "datahub_fdw/client/codec/frame.hpp"
#include "datahub_fdw/client/codec/protobuf.hpp"
#include "datahub_fdw/client/write/outbox.hpp"

namespace datahub::client::test {

using protozero::pbf_writer;

Topic tuple_topic(std::vector<Field> fields)
{
    Topic topic;
    topic.versions[0].fields = std::move(fields);
    topic.schema = std::make_shared<Schema>(topic.versions[0]);
    return topic;
}

Topic blob_topic()
{
    Topic topic;
    topic.blob = true;
    topic.schema = std::make_shared<Schema>();
    return topic;
}

Field field(std::string name, FieldType type, bool not_null)
{
    return {std::move(name), type, not_null, ""};
}

std::string json_page(const std::vector<WireRecord> &records, std::string_view next_cursor)
{
    std::string list;
    for (const WireRecord &record : records) {
        std::string data;
        for (const auto &value : record.values) {
            data += data.empty() ? "" : ",";
            if (value)
                append_json_string(data, *value);
            else
                data += "null";
        }
        JsonObject item;
        item.add("Sequence", record.sequence).add("SystemTime", record.time);
        list.append(list.empty() ? "" : ",").append(item.add_json("Data", "[" + data + "]").text());
    }
    JsonObject page;
    page.add("NextCursor", next_cursor).add("RecordCount", std::ssize(records));
    return page.add_json("Records", "[" + list + "]").text();
}

namespace {

std::string bytes_message(uint32_t number, std::string_view bytes)
{
    std::string message;
    pbf_writer(message).add_bytes(number, bytes);
    return message;
}

std::string framed_page(const std::vector<std::string> &entries)
{
    std::string message = bytes_message(1, "next");
    pbf_writer(message).add_int64(2, std::ssize(entries));
    for (const std::string &entry : entries)
        message += bytes_message(4, entry);
    return frame(message);
}

} // namespace

std::string protobuf_page(const std::vector<WireRecord> &records)
{
    std::vector<std::string> entries;
    for (const WireRecord &record : records) {
        std::string data;
        for (const auto &value : record.values)
            data += bytes_message(1, value ? bytes_message(1, *value) : "");
        pbf_writer entry(entries.emplace_back());
        entry.add_int64(6, record.sequence);
        entry.add_int64(7, record.time);
        entry.add_bytes(8, bytes_message(1, bytes_message(1, "k") + bytes_message(2, "v")));
        entry.add_bytes(9, data);
    }
    return framed_page(entries);
}

std::string batch_page(const std::vector<std::string> &batches)
{
    std::vector<std::string> entries;
    for (const std::string &batch : batches) {
        pbf_writer entry(entries.emplace_back());
        entry.add_int64(3, std::ssize(entries) - 1);
        entry.add_int64(4, some_time);
        entry.add_bytes(6, batch);
    }
    return framed_page(entries);
}

std::string v0_batch(const Topic &topic, const std::vector<Values> &rows, Compression codec)
{
    const CellMap cell_map(topic, topic.schema);
    const Attribute attribute{"origin", "shop"};
    Outbox outbox;
    for (const Values &values : rows)
        outbox.add({cells_of(values), {&attribute, 1}, {}, {}}, cell_map);
    std::string body;
    for (const Row &row : outbox.rows())
        append_v0_row(body, row, cell_map.versions.at(row.version));
    return make_v0_batch(body, rows.size(), codec);
}

std::string v1_batch(std::string_view rows, uint32_t count, std::optional<uint32_t> fields,
                     int32_t schema_version)
{
    const size_t header = fields ? 40 : 36;
    const std::vector<size_t> words = {1,
                                       header + rows.size(),
                                       rows.size(),
                                       0,
                                       2 << 16,
                                       static_cast<uint32_t>(schema_version),
                                       header,
                                       count,
                                       fields.value_or(0)};
    std::string batch = std::string(frame_magic).append(words.size() * 4, '\0');
    for (size_t i = 0; i < words.size(); ++i)
        batch = with_u32(batch, 4 + 4 * i, words[i]);
    return batch.substr(0, header).append(rows);
}

std::string avro_long(int64_t value)
{
    std::string bytes;
    protozero::add_varint_to_buffer(&bytes, protozero::encode_zigzag64(value));
    return bytes;
}

std::string avro_string(std::string_view text)
{
    return avro_long(std::ssize(text)).append(text);
}

std::string with_u32(std::string bytes, size_t offset, uint32_t value)
{
    for (size_t i = 0; i < 4; ++i)
        bytes.at(offset + i) = static_cast<char>(value >> (8 * i));
    return bytes;
}

std::vector<Cell> cells_of(const Values &values)
{
    std::vector<Cell> cells;
    for (const auto &value : values)
        cells.push_back(value ? Cell::of_text(*value) : null_cell);
    return cells;
}

Values values_of(const Record &record)
{
    Values values;
    CellScratch scratch;
    for (const Cell &cell : record.cells) {
        values.emplace_back();
        if (!cell.is_null())
            values.back() = cell_text(cell, scratch);
    }
    return values;
}

} // namespace datahub::client::test
