// Writes batches, in both versions.
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

#include "datahub_fdw/client/codec/batch.hpp"
#include "datahub_fdw/client/codec/compression.hpp"
#include "datahub_fdw/client/codec/encode.hpp"
#include "datahub_fdw/client/codec/frame.hpp"

namespace datahub::client {

namespace {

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

} // namespace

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

std::string make_v0_batch(std::string_view rows, size_t count, Compression codec)
{
    std::string header;
    append<uint32_t>(header, count);
    return make_batch(0, v0_flags, header, rows, codec);
}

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

} // namespace datahub::client
