#include "datahub_fdw/client/write/outbox.hpp"

#include <array>

#include <fmt/core.h>
#include <openssl/evp.h>

#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

// The size of each of an Outbox's three arrays.
constexpr size_t outbox_bytes = limits::write_bytes;

const Cell &cell_of(const OutgoingRecord &record, size_t index)
{
    return index < record.cells.size() ? record.cells[index] : null_cell;
}

// Returns the reason why the record does not fit this schema version, if there is one.
std::optional<Error> schema_mismatch(const OutgoingRecord &record, size_t values,
                                     std::span<const Column> columns, const Schema &schema)
{
    for (const Column &column : columns) {
        const Cell &cell = cell_of(record, column.cell);
        const auto field = [&] {
            return fmt::format("DataHub field {}", in_quotes(schema.fields[column.cell].name));
        };
        if (cell.is_null() && !column.nullable)
            return Error(ErrorKind::Rejected,
                         fmt::format("{} does not allow null values", field()));
        if (cell.is_null())
            continue;
        if (cell.size > limits::string_bytes)
            return Error(ErrorKind::Rejected, fmt::format("value is too long for {}", field()),
                         fmt::format("It has {} bytes, and the limit is 2 MB.", cell.size));
        if (!typed_value(column.type, cell.text()))
            return Error(ErrorKind::Rejected, fmt::format("value {} does not fit {} of type {}",
                                                          in_quotes(excerpt(cell.text(), 40)),
                                                          field(), type_name(column.type)));
        --values;
    }
    if (values > 0)
        return Error(ErrorKind::Rejected,
                     "no schema version of the DataHub topic has all the fields of the record");
    return std::nullopt;
}

int choose_version(const OutgoingRecord &record, const CellMap &cell_map)
{
    if (cell_map.blob && cell_of(record, 0).is_null())
        throw Error(ErrorKind::Rejected, "DataHub record of a BLOB topic cannot be null");
    if (cell_map.blob)
        return CellMap::blob_version;
    const size_t values = std::count_if(record.cells.begin(), record.cells.end(),
                                        [](const Cell &cell) { return !cell.is_null(); });
    std::optional<Error> newest_reason;
    for (auto version = cell_map.versions.rbegin(); version != cell_map.versions.rend();
         ++version) {
        auto reason = schema_mismatch(record, values, version->second, *cell_map.schema);
        if (!reason)
            return version->first;
        if (!newest_reason)
            newest_reason = std::move(reason);
    }
    throw newest_reason.value_or(Error(ErrorKind::Rejected, "DataHub topic has no schema version"));
}

size_t text_bytes(const OutgoingRecord &record)
{
    size_t bytes = 0;
    for (const Cell &cell : record.cells)
        bytes += cell.size;
    for (const Attribute &attribute : record.attributes)
        bytes += attribute.key.size() + attribute.value.size();
    return bytes;
}

// The service hashes a PartitionKey in this way, so other producers choose the same shard.
HashKey md5(std::string_view key)
{
    std::array<unsigned char, sizeof(HashKey)> digest{};
    if (EVP_Digest(key.data(), key.size(), digest.data(), nullptr, EVP_md5(), nullptr) != 1)
        throw Error(ErrorKind::BadSetting, "could not hash the shard key",
                    "OpenSSL refused to compute MD5.");
    HashKey hash = 0;
    for (const unsigned char byte : digest)
        hash = hash << 8 | byte;
    return hash;
}

uint32_t fnv1a(std::string_view key)
{
    uint32_t hash = 2'166'136'261;
    for (const unsigned char byte : key)
        hash = (hash ^ byte) * 16'777'619;
    return hash;
}

} // namespace

void check_record(const OutgoingRecord &record, const CellMap &cell_map, const WriteFormat &format)
{
    // No format takes more: JSON's longest escape has six bytes, and each value has some framing.
    const size_t most_bytes = 6 * text_bytes(record) +
                              32 * (cell_map.width + record.attributes.size()) + limits::kilobyte;
    if (most_bytes <= limits::write_bytes) {
        choose_version(record, cell_map);
        return;
    }
    Outbox trial;
    trial.add(record, cell_map);
    const std::array rows{trial.rows().data()};
    encode_write(format, cell_map, record.shard.value_or(limits::shards), rows);
}

std::string_view Outbox::copy(std::string_view text)
{
    return {text_.append(text), text.size()};
}

bool Outbox::add(const OutgoingRecord &record, const CellMap &cell_map, KeyHash hash)
{
    const size_t bytes = text_bytes(record);
    if (bytes > limits::write_bytes)
        throw record_too_large(bytes);
    if (rows_.empty()) {
        text_.reserve(outbox_bytes);
        cells_.reserve(outbox_bytes / sizeof(Cell));
        attributes_.reserve(std::max(outbox_bytes / sizeof(Attribute), record.attributes.size()));
    }
    if (rows_.size() == limits::write_records || !text_.has_room(bytes) ||
        !cells_.has_room(cell_map.width) || !attributes_.has_room(record.attributes.size()))
        return false;

    Row row;
    row.version = choose_version(record, cell_map);
    row.named_shard = record.shard;
    if (record.shard_key && !record.shard)
        row.key = hash == KeyHash::Md5 ? md5(*record.shard_key) : fnv1a(*record.shard_key);
    Cell *cells = cells_.extend(cell_map.width);
    row.cells = {cells, cell_map.width};
    for (size_t i = 0; i < cell_map.width; ++i) {
        const Cell &cell = cell_of(record, i);
        cells[i] = cell.is_null() ? null_cell : Cell::of_text(copy(cell.text()));
    }
    Attribute *attributes = attributes_.extend(record.attributes.size());
    row.attributes = {attributes, record.attributes.size()};
    for (const Attribute &attribute : record.attributes)
        *attributes++ = {copy(attribute.key), copy(attribute.value)};
    rows_.push_back(row);
    return true;
}

} // namespace datahub::client
