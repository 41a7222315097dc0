// Encodes rows as the body of a write, in JSON, protobuf or a batch, and parses the reply.
#include <cassert>

#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

#include "datahub_fdw/client/codec/batch.hpp"
#include "datahub_fdw/client/codec/compression.hpp"
#include "datahub_fdw/client/codec/encode.hpp"
#include "datahub_fdw/client/codec/frame.hpp"
#include "datahub_fdw/client/codec/protobuf.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {
namespace {

// Leaves room for the envelope, and for the service's 4 MB to mean four million bytes.
constexpr size_t usual_write_bytes = 3'990'000;
constexpr size_t envelope_bytes = 64;

// The typed values that batches store.

template <class Integer>
std::optional<Cell> integer_value(std::string_view text)
{
    const auto value = parse_number<Integer>(text);
    return value ? std::optional(Cell::of_integer(*value)) : std::nullopt;
}

template <class Real>
std::optional<Cell> real_value(std::string_view text, CellKind kind)
{
    const auto value = parse_number<Real>(text);
    return value ? std::optional(Cell::of_real(*value, kind)) : std::nullopt;
}

std::optional<Cell> boolean_value(std::string_view text)
{
    const bool yes = text == "1" || equal_ignoring_case(text, "true");
    if (!yes && text != "0" && !equal_ignoring_case(text, "false"))
        return std::nullopt;
    return Cell::of_integer(yes ? 1 : 0, CellKind::Boolean);
}

// Digits with an optional sign, point and exponent. DECIMAL has no NaN and no infinity.
bool is_decimal(std::string_view text)
{
    double value = 0;
    const char *end = text.data() + text.size();
    return !text.empty() && text.find_first_not_of("0123456789+-.eE") == std::string_view::npos &&
           std::from_chars(text.data(), end, value).ptr == end;
}

// Batches, in both versions.

using batch::slot_bytes;

// The service and the Python SDK set this in every batch of version 0.
constexpr uint16_t v0_flags = 8;

template <class T>
void store(std::string &output, size_t offset, T value)
{
    value = batch::little_endian(value);
    std::memcpy(output.data() + offset, &value, sizeof value);
}

template <class T>
void append(std::string &output, T value)
{
    output.append(sizeof value, '\0');
    store(output, output.size() - sizeof value, value);
}

// `origin` is where offsets are counted from.
void store_string(std::string &output, size_t slot, size_t origin, std::string_view text)
{
    if (text.size() < slot_bytes) {
        text.copy(output.data() + slot, text.size());
        store<uint8_t>(output, slot + slot_bytes - 1, batch::inline_flag | text.size());
        return;
    }
    store<uint32_t>(output, slot, text.size());
    store<uint32_t>(output, slot + 4, output.size() - origin);
    output.append(text).append(slot_bytes - text.size() % slot_bytes, '\0');
}

void store_value(std::string &output, size_t slot, size_t origin, const Cell &value)
{
    if (value.kind == CellKind::Text)
        store_string(output, slot, origin, value.text());
    else if (value.kind == CellKind::Float)
        store(output, slot, static_cast<float>(value.real));
    else if (value.kind == CellKind::Double)
        store(output, slot, value.real);
    else
        store(output, slot, value.integer);
}

// Avro's integers are protobuf's zigzag varints.
void append_avro_long(std::string &output, int64_t value)
{
    protozero::add_varint_to_buffer(&output, protozero::encode_zigzag64(value));
}

void append_avro_string(std::string &output, std::string_view text)
{
    append_avro_long(output, std::ssize(text));
    output += text;
}

void append_avro_value(std::string &output, const Cell &value)
{
    if (value.kind == CellKind::Text)
        append_avro_string(output, value.text());
    else if (value.kind == CellKind::Float)
        append(output, static_cast<float>(value.real));
    else if (value.kind == CellKind::Double)
        append(output, value.real);
    else if (value.kind == CellKind::Boolean)
        append<uint8_t>(output, value.integer);
    else
        append_avro_long(output, value.integer);
}

void append_avro_row(std::string &output, const Row &row, std::span<const Column> columns)
{
    // A nullable value begins with its index in the union of null and its type.
    for (const Column &column : columns) {
        const Cell &cell = row.cells[column.cell];
        if (column.nullable)
            append_avro_long(output, cell.is_null() ? 0 : 1);
        if (!cell.is_null())
            append_avro_value(output, typed_value(column.type, cell.text()).value());
    }
    append_avro_long(output, row.attributes.empty() ? 0 : 1);
    if (row.attributes.empty())
        return;
    append_avro_long(output, std::ssize(row.attributes));
    for (const Attribute &attribute : row.attributes) {
        append_avro_string(output, attribute.key);
        append_avro_string(output, attribute.value);
    }
    append_avro_long(output, 0); // ends the map
}

batch::Codec codec_number(Compression codec)
{
    switch (codec) {
    case Compression::Lz4:
        return batch::Lz4;
    case Compression::Zstd:
        return batch::ZstdOrZlib;
    default:
        return batch::Zlib;
    }
}

// The versions share the header up to the flags. `header_rest` is what follows them.
std::string make_batch(uint32_t version, uint16_t flags, std::string_view header_rest,
                       std::string_view rows, Compression codec)
{
    const Bytes compressed = codec == Compression::None ? Bytes() : compress(codec, rows);
    const bool smaller = compressed.size() > 0 && compressed.size() < rows.size();
    const std::string_view stored = smaller ? view(compressed) : rows;

    std::string output(frame_magic);
    append<uint32_t>(output, version);
    append<uint32_t>(output, (version == 0 ? batch::v0_header_bytes : batch::v1_header_bytes) +
                                 stored.size());
    append<uint32_t>(output, rows.size());
    append<uint32_t>(output, crc32c(stored));
    append<uint16_t>(output, flags | (smaller ? codec_number(codec) : batch::None));
    return output.append(header_rest).append(stored);
}

// All its rows have one schema version.
std::string make_v1_batch(std::string_view rows, size_t count, Compression codec,
                          int schema_version, size_t fields)
{
    std::string header;
    append<uint16_t>(header, batch::avro_encoding);
    append<int32_t>(header, schema_version);
    append<uint32_t>(header, batch::v1_header_bytes);
    append<uint32_t>(header, count);
    append<uint32_t>(header, fields);
    return make_batch(1, 0, header, rows, codec);
}

// The bodies of writes.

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

// The replies.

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

std::optional<Cell> typed_value(FieldType type, std::string_view text)
{
    switch (type) {
    case FieldType::TinyInt:
        return integer_value<int8_t>(text);
    case FieldType::SmallInt:
        return integer_value<int16_t>(text);
    case FieldType::Integer:
        return integer_value<int32_t>(text);
    case FieldType::BigInt:
    case FieldType::Timestamp:
        return integer_value<int64_t>(text);
    case FieldType::Float:
        return real_value<float>(text, CellKind::Float);
    case FieldType::Double:
        return real_value<double>(text, CellKind::Double);
    case FieldType::Boolean:
        return boolean_value(text);
    case FieldType::Decimal:
        return is_decimal(text) ? std::optional(Cell::of_text(text)) : std::nullopt;
    default:
        return Cell::of_text(text);
    }
}

void append_v0_row(std::string &output, const Row &row, std::span<const Column> columns)
{
    const size_t start = output.size();
    const size_t origin = start + batch::v0_row_header_bytes;
    const size_t bitmap = origin + 4;
    const size_t slots = bitmap + batch::bitmap_bytes(columns.size());
    output.resize(slots + columns.size() * slot_bytes);
    store<int32_t>(output, start + 4, row.version);
    store<uint32_t>(output, origin, columns.size());
    for (size_t i = 0; i < columns.size(); ++i) {
        const Cell &cell = row.cells[columns[i].cell];
        if (cell.is_null())
            continue;
        output[bitmap + i / 8] |= static_cast<char>(1 << (i % 8));
        store_value(output, slots + i * slot_bytes, origin,
                    typed_value(columns[i].type, cell.text()).value());
    }

    store<uint32_t>(output, start + 12, output.size() - start);
    append<uint32_t>(output, row.attributes.size());
    for (const Attribute &attribute : row.attributes) {
        for (const std::string_view text : {attribute.key, attribute.value}) {
            append<uint32_t>(output, text.size());
            output += text;
        }
    }
    store<uint32_t>(output, start + 8, output.size() - start);
}

std::string make_v0_batch(std::string_view rows, size_t count, Compression codec)
{
    std::string header;
    append<uint32_t>(header, count);
    return make_batch(0, v0_flags, header, rows, codec);
}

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
