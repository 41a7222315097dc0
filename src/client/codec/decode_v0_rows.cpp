// The rows of a version 0 batch: a bitmap, a slot for each field, long strings, attributes.
#include "datahub_fdw/client/codec/batch.hpp"

#include <fmt/core.h>

namespace datahub::client::batch {

namespace {

// `values` is the row from its field count on, which is where offsets are counted from.
std::string_view read_string(std::string_view slot, std::string_view values)
{
    const auto last = static_cast<unsigned char>(slot.back());
    if ((last & inline_flag) != 0)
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
    const auto columns =
        columns_of(cell_map, load<int32_t>(row, 4), load<uint32_t>(row, v0_row_header_bytes));
    const std::string_view values = row.substr(v0_row_header_bytes);
    const std::string_view bitmap = slice(values, 4, bitmap_bytes(columns.size()));
    const char *slots = slice(values, 4 + bitmap.size(), columns.size() * slot_bytes).data();

    Cell *cells = page.begin_record();
    const size_t width = page.width();
    for (size_t i = 0; i < columns.size(); ++i) {
        if (columns[i].cell < width && (bitmap[i / 8] >> (i % 8) & 1) != 0)
            cells[columns[i].cell] =
                read_slot(columns[i].type, {slots + i * slot_bytes, slot_bytes}, values);
    }
    const size_t attributes = load<uint32_t>(row, 12);
    read_attributes(slice(row, attributes, row.size() - attributes), page);
}

} // namespace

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

} // namespace datahub::client::batch
