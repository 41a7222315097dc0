#include "wire/batch.hpp"

#include "wire/compression.hpp"
#include "wire/frame.hpp"

namespace datahub::emulator {
namespace {

constexpr uint32_t header_bytes_v0 = 26;
constexpr uint32_t short_header_bytes_v1 = 36;
constexpr uint32_t header_bytes_with_field_count = 40;
constexpr uint16_t flag_v0 = 8; // set in all the service's batches of version 0
constexpr uint16_t avro_encoding = 2;
constexpr std::string_view zstd_magic = "\x28\xb5\x2f\xfd";

struct Header {
    uint32_t version = 0;
    uint32_t raw_size = 0;
    uint32_t checksum = 0;
    uint16_t flags = 0;
    uint32_t records = 0;
    uint32_t size = header_bytes_v0;
    uint16_t row_encoding = avro_encoding;
    int32_t schema_version = 0;
    uint32_t fields = 0;
};

struct VersionedRow {
    Row row;
    size_t version = 0;
};

std::string assemble(const Header &header, std::string_view body)
{
    std::string batch(magic);
    for (const uint32_t number : {header.version, static_cast<uint32_t>(header.size + body.size()),
                                  header.raw_size, header.checksum})
        append_little_endian(batch, number);
    append_little_endian(batch, header.flags);
    if (header.version == 1) {
        append_little_endian(batch, avro_encoding);
        append_little_endian(batch, header.schema_version);
        append_little_endian(batch, header.size);
    }
    append_little_endian(batch, header.records);
    if (header.size >= header_bytes_with_field_count)
        append_little_endian(batch, header.fields);
    batch.resize(header.size);
    return batch.append(body);
}

Header read_header(std::string_view batch)
{
    ByteReader in(batch);
    Header header;
    if (in.take(magic.size()) != magic)
        malformed_record("The batch does not start with DHUB.");
    header.version = in.little_endian<uint32_t>();
    if (header.version > 1)
        malformed_record("Unknown batch version.");
    if (in.little_endian<uint32_t>() != batch.size())
        malformed_record("The batch's length is wrong.");
    header.raw_size = in.little_endian<uint32_t>();
    header.checksum = in.little_endian<uint32_t>();
    header.flags = in.little_endian<uint16_t>();
    if (header.version == 1) {
        header.row_encoding = in.little_endian<uint16_t>();
        header.schema_version = in.little_endian<int32_t>();
        header.size = in.little_endian<uint32_t>();
        if (header.size < short_header_bytes_v1)
            malformed_record("The batch's body starts inside its header.");
    }
    header.records = in.little_endian<uint32_t>();
    if (header.size >= header_bytes_with_field_count)
        header.fields = in.little_endian<uint32_t>();
    return header;
}

std::string decompress_body(std::string_view stored, const Header &header)
{
    auto codec = static_cast<Codec>(header.flags & 3);
    if (codec == Codec::zstd && !stored.starts_with(zstd_magic))
        codec = Codec::zlib;
    return decompress(codec, stored, header.raw_size);
}

// The rows point into `body`.
std::deque<VersionedRow> read_rows(std::string_view body, const Header &header,
                                   const Schemas &schemas)
{
    if (header.row_encoding != avro_encoding)
        malformed_record("The batch's rows are not Avro.");
    ByteReader in(body);
    std::deque<VersionedRow> rows;
    for (uint32_t i = 0; i < header.records; i++) {
        auto &[row, version] = rows.emplace_back();
        if (header.version == 0) {
            version = read_slot_row(in, schemas, row);
        } else {
            version = stored_version(schemas, header.schema_version);
            read_avro_row(in, first_fields(schemas[version], header.fields), row);
        }
        row.check(schemas[version]);
    }
    if (rows.empty() || !in.rest().empty())
        malformed_record("The batch's rows do not fill it.");
    return rows;
}

// A count of 0 on the wire would mean all the fields, so there is at least one.
size_t written_fields(const Row &row, const Schema &schema)
{
    if (row.cells.size() > schema.fields.size())
        malformed_record("A batch cannot carry more values than its schema has fields.");
    return std::max<size_t>(row.cells.size(), 1);
}

std::string write_rows(std::span<const Record> records, const Schema &schema, Header &header)
{
    Row row;
    if (header.size >= header_bytes_with_field_count)
        for (const Record &record : records) {
            row.unpack(record.packed_row());
            header.fields = std::max<uint32_t>(header.fields, written_fields(row, schema));
        }
    std::string rows;
    for (const Record &record : records) {
        row.unpack(record.packed_row());
        const size_t fields = written_fields(row, schema);
        if (header.version == 0)
            write_slot_row(rows, row, first_fields(schema, fields), header.schema_version);
        else
            write_avro_row(rows, row, first_fields(schema, header.fields));
    }
    return rows;
}

} // namespace

int32_t wire_version(const Schemas &schemas, size_t version)
{
    return schemas.front().is_blob() ? -1 : static_cast<int32_t>(version);
}

size_t stored_version(const Schemas &schemas, int32_t wire_version)
{
    if (schemas.front().is_blob() != (wire_version == -1))
        malformed_record("The batch's record type is not the topic's.");
    const int32_t version = wire_version == -1 ? 0 : wire_version;
    live_schema(schemas, version);
    return version;
}

std::span<const Field> first_fields(const Schema &schema, size_t count)
{
    if (count > schema.fields.size())
        malformed_record("The batch has more fields than its schema.");
    return std::span(schema.fields).first(count == 0 ? schema.fields.size() : count);
}

std::string encode_batch(std::span<const Record> records, const Schemas &schemas, int version,
                         const Settings &settings)
{
    Row first;
    first.unpack(records.front().packed_row());
    if (first.is_malformed_batch() || (!first.batch.empty() && settings.batch_version == "auto"))
        return std::string(first.batch);

    Header header;
    header.version = version;
    header.records = records.size();
    header.schema_version = wire_version(schemas, records.front().version);
    if (version == 1)
        header.size = settings.batch_header_bytes;
    const std::string rows = write_rows(records, schemas[records.front().version], header);

    const auto codec = find_codec(settings.batch_codec); // nothing for zlib_as_3
    const std::string body = compress(codec.value_or(Codec::zlib), rows);
    header.raw_size = rows.size();
    header.flags = static_cast<uint16_t>(codec.value_or(Codec::zstd)) | (version ? 0 : flag_v0);
    header.checksum = version == 0 || settings.batch_checksum ? crc32c(body) : 0;
    return assemble(header, body);
}

void decode_batch(std::string_view batch, bool shared_sequence, size_t &bytes_allowed,
                  Incoming &incoming)
{
    const Header header = read_header(batch);
    if (header.raw_size > bytes_allowed)
        invalid_parameter("The batches are larger than 4 MB.");
    bytes_allowed -= header.raw_size;
    const std::string_view stored = ByteReader(batch).skip(header.size).rest();
    if ((header.version == 0 || header.checksum != 0) && header.checksum != crc32c(stored))
        malformed_record("The batch fails its checksum.");
    incoming.check_room(std::max<size_t>(header.records, 1));

    // The service stores any batch with a right checksum. The rows are only for other formats.
    std::string body;
    std::deque<VersionedRow> rows(1);
    try {
        body = decompress_body(stored, header);
        rows = read_rows(body, header, incoming.schemas());
    } catch (const std::exception &) {
        rows.front().row.batch = batch;
    }
    // The records of one sequence must have one schema version.
    const auto same_version = [&](const auto &each) { return each.version == rows[0].version; };
    if (shared_sequence && std::ranges::all_of(rows, same_version))
        rows.front().row.batch = batch;
    for (size_t i = 0; i < rows.size(); i++)
        incoming.add(rows[i].row, rows[i].version).joins = shared_sequence && i > 0;
}

} // namespace datahub::emulator
