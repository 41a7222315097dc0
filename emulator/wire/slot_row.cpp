// The rows of a version 0 batch.
#include "text.hpp"
#include "wire/batch.hpp"

namespace datahub::emulator {
namespace {

constexpr size_t row_header_bytes = 16;
constexpr size_t slot_bytes = 8;
constexpr unsigned short_string_flag = 0x80;

size_t bitmap_bytes(size_t fields)
{
    return (fields + 63) / 64 * 8;
}

// `base` is where the field count is, from which offsets are measured.
void write_string(std::string &out, size_t base, size_t slot, std::string_view text)
{
    if (text.size() < slot_bytes) {
        text.copy(out.data() + slot, text.size());
        out[slot + slot_bytes - 1] = static_cast<char>(short_string_flag | text.size());
        return;
    }
    put_little_endian<uint32_t>(out, slot, text.size());
    put_little_endian<uint32_t>(out, slot + 4, out.size() - base);
    out.append(text).append((slot_bytes - text.size() % slot_bytes) % slot_bytes, '\0');
}

void write_value(std::string &out, size_t base, size_t slot, const Field &field,
                 std::string_view text)
{
    switch (field.type) {
    case FieldType::boolean:
        return put_little_endian<uint8_t>(out, slot, boolean_value(field, text));
    case FieldType::real:
        return put_little_endian(out, slot, float_value(field, text));
    case FieldType::double_precision:
        return put_little_endian(out, slot, double_value(field, text));
    default:
        if (is_integer(field.type))
            return put_little_endian(out, slot, integer_value(field, text));
        write_string(out, base, slot, text);
    }
}

std::string_view read_string(std::string_view slot, std::string_view from_base)
{
    const auto last = static_cast<unsigned char>(slot.back());
    if (last & short_string_flag)
        return slot.substr(0, last & 7);
    ByteReader in(slot);
    const auto size = in.little_endian<uint32_t>();
    return ByteReader(from_base).skip(in.little_endian<uint32_t>()).take(size);
}

std::string_view read_value(std::string_view slot, std::string_view from_base, FieldType type,
                            Row &row)
{
    ByteReader in(slot);
    switch (type) {
    case FieldType::boolean:
        return slot.front() ? "true" : "false";
    case FieldType::tinyint:
        return row.keep(number_text(in.little_endian<int8_t>()));
    case FieldType::smallint:
        return row.keep(number_text(in.little_endian<int16_t>()));
    case FieldType::integer:
        return row.keep(number_text(in.little_endian<int32_t>()));
    case FieldType::bigint:
    case FieldType::timestamp:
        return row.keep(number_text(in.little_endian<int64_t>()));
    case FieldType::real:
        return row.keep(number_text(in.little_endian<float>()));
    case FieldType::double_precision:
        return row.keep(number_text(in.little_endian<double>()));
    default:
        return read_string(slot, from_base);
    }
}

} // namespace

void write_slot_row(std::string &out, const Row &row, std::span<const Field> fields,
                    int32_t wire_version)
{
    const size_t start = out.size();
    const size_t base = start + row_header_bytes;
    const size_t bitmap = base + 4;
    const size_t slots = bitmap + bitmap_bytes(fields.size());
    out.resize(slots + fields.size() * slot_bytes);
    put_little_endian(out, start + 4, wire_version);
    put_little_endian<uint32_t>(out, base, fields.size());
    for (size_t i = 0; i < fields.size(); i++)
        if (const Cell cell = row.cell(i)) {
            out[bitmap + i / 8] = static_cast<char>(out[bitmap + i / 8] | 1 << i % 8);
            write_value(out, base, slots + i * slot_bytes, fields[i], *cell);
        }

    put_little_endian<uint32_t>(out, start + 12, out.size() - start);
    append_little_endian<uint32_t>(out, row.attributes.size());
    for (const auto &[key, value] : row.attributes)
        for (const std::string_view text : {key, value}) {
            append_little_endian<uint32_t>(out, text.size());
            out += text;
        }
    put_little_endian<uint32_t>(out, start + 8, out.size() - start);
}

size_t read_slot_row(ByteReader &in, const Schemas &schemas, Row &row)
{
    ByteReader header = in;
    if (header.little_endian<uint32_t>() > 1)
        malformed_record("Unknown row encoding.");
    const size_t version = stored_version(schemas, header.little_endian<int32_t>());
    const std::string_view whole = in.take(header.little_endian<uint32_t>());

    ByteReader values = ByteReader(whole).skip(row_header_bytes);
    const std::string_view from_base = values.rest();
    const auto fields = first_fields(schemas[version], values.little_endian<uint32_t>());
    const std::string_view bitmap = values.take(bitmap_bytes(fields.size()));
    size_t text_bytes = 0;
    for (size_t i = 0; i < fields.size(); i++) {
        const std::string_view slot = values.take(slot_bytes);
        const bool present = bitmap[i / 8] >> i % 8 & 1;
        row.cells.push_back(present ? Cell(read_value(slot, from_base, fields[i].type, row))
                                    : std::nullopt);
        text_bytes += row.cells.back().value_or("").size();
    }
    // A number's text takes at most three times its slot. More means slots that share a string,
    // by which a small batch could fill the memory.
    if (text_bytes > 4 * whole.size())
        malformed_record("The strings of a row overlap.");

    ByteReader attributes = ByteReader(whole).skip(header.little_endian<uint32_t>());
    for (auto count = attributes.little_endian<uint32_t>(); count > 0; count--) {
        const std::string_view key = attributes.take(attributes.little_endian<uint32_t>());
        row.attributes.emplace_back(key, attributes.take(attributes.little_endian<uint32_t>()));
    }
    return version;
}

} // namespace datahub::emulator
