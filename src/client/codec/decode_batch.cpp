// The header of a batch, in both versions.
#include "datahub_fdw/client/codec/batch.hpp"

#include "datahub_fdw/client/codec/compression.hpp"
#include "datahub_fdw/client/codec/decode.hpp"
#include "datahub_fdw/client/codec/frame.hpp"
#include "datahub_fdw/client/limits.hpp"
#include <fmt/core.h>

namespace datahub::client {

namespace {

using batch::avro_encoding;
using batch::load;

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
    uint16_t row_encoding = avro_encoding;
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
            batch::fail_sizes();
        if (header.body_offset >= batch::v1_header_bytes)
            header.fields = load<uint32_t>(bytes, 36);
    }
    if (header.body_offset > bytes.size())
        batch::fail_sizes();
    if (header.row_encoding != avro_encoding)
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
            batch::fail_sizes();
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
            return batch::decode_avro_rows(body, count, columns, page);
        } catch (const Error &error) {
            if (error.kind() != ErrorKind::BadReply)
                throw;
            page.truncate(first);
        }
        // Only nullable fields can have been appended.
        if (columns.size() <= 1 || !columns.back().nullable || dropped == most_fields_to_guess) {
            if (schema_confirmed)
                batch::fail_sizes();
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
        batch::fail_sizes();
    page.expect(header.records);
    if (header.version == 0)
        return batch::decode_v0_rows(body, header.records, cell_map, page);

    const auto columns = batch::columns_of(cell_map, header.schema_version, header.fields);
    if (header.fields > 0 || cell_map.blob)
        batch::decode_avro_rows(body, header.records, columns, page);
    else
        decode_uncounted_rows(body, header.records, columns, cell_map.confirmed, page);
}

} // namespace

std::span<const Column> batch::columns_of(const CellMap &cell_map, int version, size_t count)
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
            batch::fail_sizes();
        decode_rows(header, open_body(header, stored, page), cell_map, page);
    } catch (const Error &error) {
        if (error.kind() != ErrorKind::BadReply)
            throw;
        page.truncate(first);
        page.add_unreadable(error.detail(), bytes);
    }
}

} // namespace datahub::client
