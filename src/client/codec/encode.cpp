#include "datahub_fdw/client/codec/encode.hpp"

#include <cassert>

#include "datahub_fdw/client/codec/frame.hpp"
#include "datahub_fdw/client/codec/protobuf.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

// Leaves room for the envelope, and for the service's 4 MB to mean four million bytes.
constexpr size_t usual_write_bytes = 3'990'000;
constexpr size_t envelope_bytes = 64;

void append_json_data(std::string &output, const Row &row, bool blob, size_t padding)
{
    if (blob)
        return append_json_string(output, encode_base64(row.cells[0].text()));
    output += '[';
    for (const Cell &cell : row.cells) {
        if (&cell != row.cells.data())
            output += ',';
        if (cell.is_null())
            output += "null";
        else
            append_json_string(output, cell.text());
    }
    for (; padding > 0; --padding)
        output += ",null";
    output += ']';
}

void append_json_row(std::string &output, const Row &row, bool blob, int shard, size_t padding)
{
    output.append(output.empty() ? "" : ",").append(R"({"ShardId":")");
    output.append(std::to_string(shard)).append(R"(","Data":)");
    append_json_data(output, row, blob, padding);
    if (!row.attributes.empty()) {
        JsonObject attributes;
        for (const Attribute &attribute : row.attributes)
            attributes.add(attribute.key, attribute.value);
        output.append(R"(,"Attributes":)").append(attributes.text());
    }
    output += '}';
}

void append_protobuf_row(std::string &output, const Row &row, int shard, size_t padding)
{
    protozero::pbf_writer request(output);
    protozero::pbf_writer record(request, 1);
    record.add_string(1, std::to_string(shard));
    if (!row.attributes.empty()) {
        protozero::pbf_writer attributes(record, 8);
        for (const Attribute &attribute : row.attributes) {
            protozero::pbf_writer pair(attributes, 1);
            pair.add_string(1, attribute.key);
            pair.add_string(2, attribute.value);
        }
    }
    protozero::pbf_writer data(record, 9);
    for (const Cell &cell : row.cells) {
        // protozero would leave out a nested writer that stays empty.
        if (cell.is_null())
            data.add_message(1, "", 0);
        else
            protozero::pbf_writer(data, 1).add_bytes(1, cell.text());
    }
    for (; padding > 0; --padding)
        data.add_message(1, "", 0);
}

std::string wrap(const WriteFormat &format, const CellMap &cell_map, int schema_version,
                 const WriteBody &rows)
{
    if (format.protocol == Protocol::Json)
        return JsonObject().add("Action", "pub").add_json("Records", "[" + rows.bytes + "]").text();
    if (format.protocol == Protocol::Protobuf)
        return frame(rows.bytes);
    const size_t fields = cell_map.blob ? 0 : cell_map.versions.at(schema_version).size();
    const std::string batch =
        format.batch_version == 0
            ? make_v0_batch(rows.bytes, rows.rows, format.batch_codec)
            : make_v1_batch(rows.bytes, rows.rows, format.batch_codec, schema_version, fields);
    std::string message;
    {
        protozero::pbf_writer request(message);
        protozero::pbf_writer(request, 1).add_bytes(6, batch);
    }
    return frame(message);
}

struct WriteReply {
    int64_t failed = 0;
    std::optional<WriteFailure> first;
    std::vector<size_t> indexes;

    void add(WriteFailure failure)
    {
        indexes.push_back(failure.index);
        if (!first || failure.index < first->index)
            first = std::move(failure);
    }
};

WriteReply parse_json_reply(std::string_view body)
{
    const Json document = parse_json_object(body);
    WriteReply reply;
    reply.failed = document.required("FailedRecordCount").integer(0, limits::write_records);
    for (const Json &item : document["FailedRecords"].list()) {
        const auto index =
            static_cast<size_t>(item.required("Index").integer(0, limits::write_records));
        reply.add({index, item["ErrorCode"].text, item["ErrorMessage"].text});
    }
    return reply;
}

WriteFailure parse_failure(protozero::pbf_reader message)
{
    WriteFailure failure;
    while (message.next()) {
        if (message.tag_and_type() == integer_field(1))
            failure.index = message.get_uint64();
        else if (message.tag_and_type() == bytes_field(2))
            failure.code = message.get_view();
        else if (message.tag_and_type() == bytes_field(3))
            failure.message = message.get_view();
        else
            message.skip();
    }
    return failure;
}

WriteReply parse_framed_reply(std::string_view body)
{
    WriteReply reply;
    parse_protobuf([&] {
        for (protozero::pbf_reader message(unframe(body)); message.next();) {
            if (message.tag_and_type() == integer_field(1))
                reply.failed = message.get_int64();
            else if (message.tag_and_type() == bytes_field(2))
                reply.add(parse_failure(message.get_message()));
            else
                message.skip();
        }
    });
    return reply;
}

} // namespace

WriteBody encode_write(const WriteFormat &format, const CellMap &cell_map, int shard,
                       std::span<Row *const> rows)
{
    assert(format.protocol != Protocol::Auto && !rows.empty());
    if (format.protocol != Protocol::Batch)
        cell_map.positional_values();
    const size_t padding = std::max(format.values, cell_map.width) - cell_map.width;
    const int version = rows.front()->version;
    WriteBody body;
    for (const Row *row : rows.first(std::min(rows.size(), limits::write_records))) {
        const size_t before = body.bytes.size();
        if (format.protocol == Protocol::Json)
            append_json_row(body.bytes, *row, cell_map.blob, shard, padding);
        else if (format.protocol == Protocol::Protobuf)
            append_protobuf_row(body.bytes, *row, shard, padding);
        else if (format.batch_version == 0)
            append_v0_row(body.bytes, *row, cell_map.versions.at(row->version));
        else if (row->version == version)
            append_avro_row(body.bytes, *row, cell_map.versions.at(version));
        else
            break;
        if (body.rows > 0 && body.bytes.size() > usual_write_bytes) {
            body.bytes.resize(before);
            break;
        }
        ++body.rows;
    }
    if (body.bytes.size() + envelope_bytes > limits::write_bytes)
        throw record_too_large(body.bytes.size() + envelope_bytes);
    body.bytes = wrap(format, cell_map, version, body);
    return body;
}

std::optional<WriteFailure> parse_write_reply(Protocol format, std::string_view body, size_t rows)
{
    // A binary write goes to one shard, where it succeeds or fails whole.
    if (format != Protocol::Json && (body.empty() || trim(body) == "{}"))
        return std::nullopt;
    if (format == Protocol::Batch && body.starts_with(frame_magic)) {
        unframe(body);
        return std::nullopt;
    }
    const bool json = format == Protocol::Json || body.starts_with('{');
    WriteReply reply = json ? parse_json_reply(body) : parse_framed_reply(body);
    if (reply.first ? reply.first->index >= rows : reply.failed != 0)
        fail_reply("does not say which records of a write failed");
    std::ranges::sort(reply.indexes);
    if (reply.first)
        reply.first->all_indexes = std::move(reply.indexes);
    return reply.first;
}

} // namespace datahub::client
