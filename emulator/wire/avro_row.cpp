// The rows of a version 1 batch.
#include "text.hpp"
#include "wire/batch.hpp"

#include <protozero/varint.hpp>

namespace datahub::emulator {
namespace {

// Avro's long is protobuf's zigzag varint.
void write_long(std::string &out, int64_t number)
{
    protozero::write_varint(std::back_inserter(out), protozero::encode_zigzag64(number));
}

int64_t read_long(ByteReader &in)
{
    const std::string_view rest = in.rest();
    const char *next = rest.data();
    const uint64_t bits = protozero::decode_varint(&next, rest.data() + rest.size());
    in.skip(next - rest.data());
    return protozero::decode_zigzag64(bits);
}

void write_string(std::string &out, std::string_view text)
{
    write_long(out, std::ssize(text));
    out += text;
}

std::string_view read_string(ByteReader &in)
{
    return in.take(read_long(in));
}

// Whether a union of null and another type holds the other.
bool read_present(ByteReader &in)
{
    const int64_t branch = read_long(in);
    if (branch != 0 && branch != 1)
        malformed_record("An Avro union has no such branch.");
    return branch == 1;
}

void write_value(std::string &out, const Field &field, std::string_view text)
{
    switch (field.type) {
    case FieldType::boolean:
        return append_little_endian<uint8_t>(out, boolean_value(field, text));
    case FieldType::real:
        return append_little_endian(out, float_value(field, text));
    case FieldType::double_precision:
        return append_little_endian(out, double_value(field, text));
    default:
        if (is_integer(field.type))
            return write_long(out, integer_value(field, text));
        write_string(out, text);
    }
}

std::string_view read_value(ByteReader &in, FieldType type, Row &row)
{
    switch (type) {
    case FieldType::boolean:
        return in.little_endian<uint8_t>() ? "true" : "false";
    case FieldType::real:
        return row.keep(number_text(in.little_endian<float>()));
    case FieldType::double_precision:
        return row.keep(number_text(in.little_endian<double>()));
    default:
        return is_integer(type) ? row.keep(number_text(read_long(in))) : read_string(in);
    }
}

void read_map(ByteReader &in, Row &row)
{
    while (int64_t count = read_long(in)) {
        // A negative count is followed by the block's size in bytes.
        const int64_t step = count < 0 ? -1 : 1;
        if (count < 0)
            read_long(in);
        for (; count != 0; count -= step) {
            const std::string_view key = read_string(in);
            row.attributes.emplace_back(key, read_string(in));
        }
    }
}

} // namespace

void write_avro_row(std::string &out, const Row &row, std::span<const Field> fields)
{
    for (size_t i = 0; i < fields.size(); i++) {
        const Cell cell = row.cell(i);
        if (!fields[i].not_null)
            write_long(out, cell.has_value());
        if (cell)
            write_value(out, fields[i], *cell);
        else
            check_value(fields[i], cell);
    }
    write_long(out, !row.attributes.empty());
    if (row.attributes.empty())
        return;
    write_long(out, std::ssize(row.attributes));
    for (const auto &[key, value] : row.attributes) {
        write_string(out, key);
        write_string(out, value);
    }
    write_long(out, 0);
}

void read_avro_row(ByteReader &in, std::span<const Field> fields, Row &row)
{
    for (const Field &field : fields)
        row.cells.push_back(field.not_null || read_present(in)
                                ? Cell(read_value(in, field.type, row))
                                : std::nullopt);
    if (read_present(in))
        read_map(in, row);
}

} // namespace datahub::emulator
