#include "wire/row.hpp"

#include "error.hpp"
#include "wire/frame.hpp"

#include <protozero/pbf_writer.hpp>

namespace datahub::emulator {
namespace {

constexpr uint32_t attributes_field = 8;
constexpr uint32_t data_field = 9;
// The service has no such field. It is packed first, so that has_batch() is cheap.
constexpr uint32_t batch_field = 15;

// A field of bytes is its tag, its length and the bytes.
size_t field_size(size_t bytes)
{
    size_t size = 2 + bytes;
    for (; bytes >= 0x80; bytes >>= 7)
        size++;
    return size;
}

// protozero leaves out an empty nested message, which here is how NULL is written.
void begin_field(std::string &out, uint32_t field, size_t bytes)
{
    out += static_cast<char>(field << 3 | 2);
    protozero::write_varint(std::back_inserter(out), bytes);
}

size_t cell_size(const Cell &cell)
{
    return cell ? field_size(cell->size()) : 0;
}

} // namespace

void Row::clear()
{
    cells.clear();
    attributes.clear();
    batch = {};
    kept_.clear();
}

std::string_view Row::keep(std::string text)
{
    return kept_.emplace_back(std::move(text));
}

void Row::check(const Schema &schema) const
{
    if (cells.size() > schema.fields.size())
        malformed_record("Record field size not match: {} values for {} fields.", cells.size(),
                         schema.fields.size());
    for (size_t i = 0; i < schema.fields.size(); i++)
        check_value(schema.fields[i], cell(i));
}

void Row::pack(std::string &out) const
{
    if (!batch.empty()) {
        begin_field(out, batch_field, batch.size());
        out += batch;
    }
    if (!attributes.empty()) {
        protozero::pbf_writer record(out);
        protozero::pbf_writer pairs(record, attributes_field);
        for (const auto &[key, value] : attributes) {
            protozero::pbf_writer pair(pairs, 1);
            pair.add_bytes(1, key.data(), key.size());
            pair.add_bytes(2, value.data(), value.size());
        }
    }
    size_t size = 0;
    for (const Cell &each : cells)
        size += field_size(cell_size(each));
    begin_field(out, data_field, size);
    for (const Cell &each : cells) {
        begin_field(out, 1, cell_size(each));
        if (each) {
            begin_field(out, 1, each->size());
            out += *each;
        }
    }
}

bool Row::has_batch(std::string_view packed)
{
    return packed.starts_with(static_cast<char>(batch_field << 3 | 2));
}

void Row::unpack(std::string_view record)
{
    clear();
    if (has_batch(record))
        batch = find_field(record, batch_field).value_or("");
    for_each_field(find_field(record, attributes_field).value_or(""), 1, [&](auto pair) {
        attributes.emplace_back(find_field(pair, 1).value_or(""), find_field(pair, 2).value_or(""));
    });
    for_each_field(find_field(record, data_field).value_or(""), 1,
                   [&](auto cell) { cells.push_back(find_field(cell, 1)); });
}

} // namespace datahub::emulator
