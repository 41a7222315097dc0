#include "datahub_fdw/client/write/outbox.hpp"

#include <array>

#include <openssl/evp.h>

#include "datahub_fdw/client/api/faults.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

// Of each of the three arrays.
constexpr size_t outbox_bytes = limits::write_bytes;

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

const Cell &cell_of(const OutgoingRecord &record, size_t index)
{
    return index < record.cells.size() ? record.cells[index] : null_cell;
}

// Why the record does not fit this version, if it does not.
std::optional<Error> misfit(const OutgoingRecord &record, size_t values,
                            std::span<const Column> columns, const Schema &schema)
{
    for (const Column &column : columns) {
        const Cell &cell = cell_of(record, column.cell);
        const auto field = [&] {
            return "DataHub field " + in_quotes(schema.fields[column.cell].name);
        };
        if (cell.is_null() && !column.nullable)
            return Error(ErrorKind::Rejected, field() + " does not allow null values");
        if (cell.is_null())
            continue;
        if (cell.size > limits::string_bytes)
            return Error(ErrorKind::Rejected, "value is too long for " + field(),
                         "It has " + std::to_string(cell.size) + " bytes, and the limit is 2 MB.");
        if (!typed_value(column.type, cell.text()))
            return Error(ErrorKind::Rejected, "value " + in_quotes(excerpt(cell.text(), 40)) +
                                                  " does not fit " + field() + " of type " +
                                                  type_name(column.type));
        --values;
    }
    if (values > 0)
        return Error(ErrorKind::Rejected,
                     "no schema version of the DataHub topic has all the fields of the record");
    return std::nullopt;
}

int choose_version(const OutgoingRecord &record, const Layout &layout)
{
    if (layout.blob && cell_of(record, 0).is_null())
        throw Error(ErrorKind::Rejected, "DataHub record of a BLOB topic cannot be null");
    if (layout.blob)
        return Layout::blob_version;
    const size_t values = std::count_if(record.cells.begin(), record.cells.end(),
                                        [](const Cell &cell) { return !cell.is_null(); });
    std::optional<Error> newest_reason;
    for (auto version = layout.versions.rbegin(); version != layout.versions.rend(); ++version) {
        auto reason = misfit(record, values, version->second, *layout.schema);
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

// As the service does with a PartitionKey, so that other producers' records go the same way.
HashKey hash_of(std::string_view key)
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

std::string_view Outbox::copy(std::string_view text)
{
    return {text_.append(text), text.size()};
}

bool Outbox::add(const OutgoingRecord &record, const Layout &layout)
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
        !cells_.has_room(layout.width) || !attributes_.has_room(record.attributes.size()))
        return false;

    Row row;
    row.version = choose_version(record, layout);
    row.named_shard = record.shard;
    if (record.shard_key && !record.shard)
        row.key = hash_of(*record.shard_key);
    Cell *cells = cells_.extend(layout.width);
    row.cells = {cells, layout.width};
    for (size_t i = 0; i < layout.width; ++i) {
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
