// Decodes one batch into the records of a page.
#include <fmt/core.h>

#include "datahub_fdw/client/codec/batch.hpp"
#include "datahub_fdw/client/codec/compression.hpp"
#include "datahub_fdw/client/codec/decode.hpp"
#include "datahub_fdw/client/codec/frame.hpp"
#include "datahub_fdw/client/codec/protobuf.hpp"
#include "datahub_fdw/client/limits.hpp"

namespace datahub::client {
namespace {

using batch::fail_sizes;
using batch::load;
using batch::slice;

// Throws StaleSchema if the version is unknown or has fewer fields. A count of 0 means all.
std::span<const Column> columns_of(const CellMap &cell_map, int version, size_t count)
{
    const auto found = cell_map.versions.find(cell_map.blob ? CellMap::blob_version : version);
    if (found == cell_map.versions.end())
        throw StaleSchema(fmt::format(
            "It has schema version {}, which the topic does not list; it may have been deleted.",
            version));
    const std::span<const Column> columns = found->second;
    if (count > columns.size() && cell_map.confirmed)
        fail_reply("has a batch that does not fit the topic",
                   fmt::format("The batch's rows have {} values, but the topic has only {} fields.",
                               count, columns.size()));
    if (count > columns.size())
        fail_extra_values(columns.size());
    return count == 0 ? columns : columns.first(count);
}

// The rows of a version 0 batch: a bitmap, a slot for each field, long strings, attributes.

// `values` is the row from its field count on, which is where offsets are counted from.
std::string_view read_string(std::string_view slot, std::string_view values)
{
    const auto last = static_cast<unsigned char>(slot.back());
    if ((last & batch::inline_flag) != 0)
        return slot.substr(0, last & 7U);
    return slice(values, load<uint32_t>(slot, 4), load<uint32_t>(slot));
}

Cell read_slot(FieldType type, std::string_view slot, std::string_view values)
{
    switch (type) {
    case FieldType::TinyInt:
        return Cell::of_integer(load<int8_t>(slot));
    case FieldType::SmallInt:
        return Cell::of_integer(load<int16_t>(slot));
    case FieldType::Integer:
        return Cell::of_integer(load<int32_t>(slot));
    case FieldType::BigInt:
    case FieldType::Timestamp:
        return Cell::of_integer(load<int64_t>(slot));
    case FieldType::Boolean:
        return Cell::of_integer(slot[0] != 0 ? 1 : 0, CellKind::Boolean);
    case FieldType::Float:
        return Cell::of_real(load<float>(slot), CellKind::Float);
    case FieldType::Double:
        return Cell::of_real(load<double>(slot));
    default:
        return Cell::of_text(read_string(slot, values));
    }
}

std::string_view take_counted(std::string_view &bytes)
{
    const std::string_view text = slice(bytes, 4, load<uint32_t>(bytes));
    bytes.remove_prefix(4 + text.size());
    return text;
}

void read_attributes(std::string_view bytes, PageBuffer &page)
{
    auto count = load<uint32_t>(bytes);
    bytes.remove_prefix(4);
    for (; count > 0; --count) {
        const std::string_view key = take_counted(bytes);
        page.add_attribute(key, take_counted(bytes));
    }
}

std::string_view take_row(std::string_view &body)
{
    const std::string_view row = slice(body, 0, load<uint32_t>(body, 8));
    body.remove_prefix(row.size());
    return row;
}

void read_row(std::string_view row, const CellMap &cell_map, PageBuffer &page)
{
    if (const auto encoding = load<uint32_t>(row); encoding > 1)
        throw Error(ErrorKind::Unsupported,
                    fmt::format("DataHub batch has the unsupported row encoding {}", encoding));
    const auto columns = columns_of(cell_map, load<int32_t>(row, 4),
                                    load<uint32_t>(row, batch::v0_row_header_bytes));
    const std::string_view values = row.substr(batch::v0_row_header_bytes);
    const std::string_view bitmap = slice(values, 4, batch::bitmap_bytes(columns.size()));
    const char *slots = slice(values, 4 + bitmap.size(), columns.size() * batch::slot_bytes).data();

    Cell *cells = page.begin_record();
    const size_t width = page.width();
    for (size_t i = 0; i < columns.size(); ++i) {
        if (columns[i].cell < width && (bitmap[i / 8] >> (i % 8) & 1) != 0)
            cells[columns[i].cell] = read_slot(
                columns[i].type, {slots + i * batch::slot_bytes, batch::slot_bytes}, values);
    }
    const size_t attributes = load<uint32_t>(row, 12);
    read_attributes(slice(row, attributes, row.size() - attributes), page);
}

// Adds exactly `count` records that fill the body, or throws BadReply.
void decode_v0_rows(std::string_view body, size_t count, const CellMap &cell_map, PageBuffer &page)
{
    // Check the sizes first. After a wrong one, other bytes would be taken for a schema version.
    std::string_view rest = body;
    for (; count > 0; --count)
        take_row(rest);
    if (!rest.empty())
        fail_sizes();
    while (!body.empty())
        read_row(take_row(body), cell_map, page);
}

// The rows of a version 1 batch: Avro's binary encoding of each field, then of the attributes.

class AvroReader {
public:
    explicit AvroReader(std::string_view bytes) : next_(bytes.data()), end_(next_ + bytes.size()) {}

    bool at_end() const { return next_ == end_; }

    // Avro's integers are protobuf's zigzag varints.
    int64_t integer() { return protozero::decode_zigzag64(protozero::decode_varint(&next_, end_)); }

    std::string_view take(size_t size)
    {
        const std::string_view bytes = slice({next_, end_}, 0, size);
        next_ += size;
        return bytes;
    }

    std::string_view string() { return take(integer()); }

    // Reads the index of a union of null and a type.
    bool present()
    {
        const char index = take(1)[0];
        if (index != 0 && index != 2)
            fail_sizes();
        return index != 0;
    }

    Cell value(FieldType type)
    {
        switch (type) {
        case FieldType::Boolean:
            return Cell::of_integer(take(1)[0] != 0 ? 1 : 0, CellKind::Boolean);
        case FieldType::Float:
            return Cell::of_real(load<float>(take(sizeof(float))), CellKind::Float);
        case FieldType::Double:
            return Cell::of_real(load<double>(take(sizeof(double))));
        case FieldType::Decimal:
        case FieldType::String:
        case FieldType::Json:
            return Cell::of_text(string());
        default:
            return Cell::of_integer(integer());
        }
    }

private:
    const char *next_;
    const char *end_;
};

void read_attributes(AvroReader &reader, PageBuffer &page)
{
    while (int64_t count = reader.integer()) {
        // A negative count is followed by the block's size in bytes.
        if (count < 0)
            reader.integer();
        for (; count != 0; count += count < 0 ? 1 : -1) {
            const std::string_view key = reader.string();
            page.add_attribute(key, reader.string());
        }
    }
}

[[gnu::flatten]] void read_rows(AvroReader reader, size_t count, std::span<const Column> columns,
                                PageBuffer &page)
{
    const size_t width = page.width();
    Cell unwanted;
    for (; count > 0; --count) {
        Cell *cells = page.begin_record();
        for (const Column &column : columns) {
            if (!column.nullable || reader.present())
                (column.cell < width ? cells[column.cell] : unwanted) = reader.value(column.type);
        }
        if (reader.present())
            read_attributes(reader, page);
    }
    if (!reader.at_end())
        fail_sizes();
}

// Adds exactly `count` records that fill the body, or throws BadReply.
void decode_avro_rows(std::string_view body, size_t count, std::span<const Column> columns,
                      PageBuffer &page)
{
    try {
        read_rows(AvroReader(body), count, columns, page);
    } catch (const protozero::exception &) {
        fail_sizes();
    }
}

// The header of a batch, in both versions.

constexpr size_t v1_short_header_bytes = 36;
constexpr std::string_view zstd_magic = "\x28\xB5\x2F\xFD";
// Bounds the work that guessing can cost. Few topics gain more fields within their retention.
constexpr size_t most_fields_to_guess = 32;

struct Header {
    uint32_t version = 0;
    uint32_t length = 0;
    uint32_t raw_size = 0;
    uint32_t checksum = 0;
    uint16_t flags = 0;
    uint32_t records = 0;
    uint32_t body_offset = batch::v0_header_bytes;
    // Version 1 only.
    uint16_t row_encoding = batch::avro_encoding;
    int32_t schema_version = 0;
    uint32_t fields = 0;
};

[[noreturn]] void fail_unsupported(const std::string &what)
{
    throw Error(ErrorKind::Unsupported, fmt::format("DataHub batch has the unsupported {}", what),
                "Only version 0, and version 1 with row encoding 2 (Avro), can be read.");
}

Header parse_header(std::string_view bytes)
{
    if (!bytes.starts_with(frame_magic))
        fail_reply("has an entry that is not a batch");
    Header header;
    header.version = load<uint32_t>(bytes, 4);
    if (header.version > 1)
        fail_unsupported(fmt::format("version {}", header.version));
    header.length = load<uint32_t>(bytes, 8);
    header.raw_size = load<uint32_t>(bytes, 12);
    header.checksum = load<uint32_t>(bytes, 16);
    header.flags = load<uint16_t>(bytes, 20);
    header.records = load<uint32_t>(bytes, header.version == 0 ? 22 : 32);
    if (header.version == 1) {
        header.row_encoding = load<uint16_t>(bytes, 22);
        header.schema_version = load<int32_t>(bytes, 24);
        header.body_offset = load<uint32_t>(bytes, 28);
        if (header.body_offset < v1_short_header_bytes)
            fail_sizes();
        if (header.body_offset >= batch::v1_header_bytes)
            header.fields = load<uint32_t>(bytes, 36);
    }
    if (header.body_offset > bytes.size())
        fail_sizes();
    if (header.row_encoding != batch::avro_encoding)
        fail_unsupported(fmt::format("row encoding {}", header.row_encoding));
    return header;
}

Compression codec_of(const Header &header, std::string_view stored)
{
    switch (header.flags & 3) {
    case batch::None:
        return Compression::None;
    case batch::Zlib:
        return Compression::Deflate;
    case batch::Lz4:
        return Compression::Lz4;
    default:
        return stored.starts_with(zstd_magic) ? Compression::Zstd : Compression::Deflate;
    }
}

std::string_view open_body(const Header &header, std::string_view stored, PageBuffer &page)
{
    const Compression codec = codec_of(header, stored);
    if (codec == Compression::None) {
        if (header.raw_size != stored.size())
            fail_sizes();
        return stored;
    }
    page.check_room(header.raw_size);
    return page.keep(decompress(codec, stored, header.raw_size, limits::reply_bytes));
}

// With no count in the header, the rows may be older or newer than the schema. A wrong count does
// not end exactly where the body does.
void decode_uncounted_rows(std::string_view body, size_t count, std::span<const Column> columns,
                           bool schema_confirmed, PageBuffer &page)
{
    const size_t first = page.count();
    for (size_t dropped = 0;; ++dropped) {
        try {
            return decode_avro_rows(body, count, columns, page);
        } catch (const Error &error) {
            if (error.kind() != ErrorKind::BadReply)
                throw;
            page.truncate(first);
        }
        // Only nullable fields can have been appended.
        if (columns.size() <= 1 || !columns.back().nullable || dropped == most_fields_to_guess) {
            if (schema_confirmed)
                fail_sizes();
            throw StaleSchema("The rows of its batch cannot be decoded with it.");
        }
        columns = columns.first(columns.size() - 1);
    }
}

void decode_rows(const Header &header, std::string_view body, const CellMap &cell_map,
                 PageBuffer &page)
{
    if (header.records > limits::batch_records)
        fail_limit("records in a batch", limits::batch_records);
    if (header.records == 0 || header.records > body.size())
        fail_sizes();
    page.expect(header.records);
    if (header.version == 0)
        return decode_v0_rows(body, header.records, cell_map, page);

    const auto columns = columns_of(cell_map, header.schema_version, header.fields);
    if (header.fields > 0 || cell_map.blob)
        decode_avro_rows(body, header.records, columns, page);
    else
        decode_uncounted_rows(body, header.records, columns, cell_map.confirmed, page);
}

} // namespace

void decode_batch(std::string_view bytes, const CellMap &cell_map, PageBuffer &page)
{
    const Header header = parse_header(bytes);
    const std::string_view stored = bytes.substr(header.body_offset);
    const bool unchecked = header.version == 1 && header.checksum == 0;
    if (!unchecked && header.checksum != crc32c(stored))
        fail_reply("has a batch that fails its checksum");
    page.batch_version = header.version;

    // The service stores any batch with a right checksum, so a retry would not help from here on.
    const size_t first = page.count();
    try {
        if (header.length != bytes.size())
            fail_sizes();
        decode_rows(header, open_body(header, stored, page), cell_map, page);
    } catch (const Error &error) {
        if (error.kind() != ErrorKind::BadReply)
            throw;
        page.truncate(first);
        page.add_unreadable(error.detail(), bytes);
    }
}

} // namespace datahub::client
