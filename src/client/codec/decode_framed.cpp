// The protobuf reply to a read, whose entries are either records or batches.
#include "datahub_fdw/client/codec/decode.hpp"
#include "datahub_fdw/client/codec/frame.hpp"
#include "datahub_fdw/client/codec/metadata.hpp"
#include "datahub_fdw/client/codec/protobuf.hpp"

namespace datahub::client {

namespace {

using protozero::pbf_reader;

// Calls `take` with each occurrence of field 1, which is all that these messages have.
template <class Take>
[[gnu::always_inline]] inline void for_each_item(std::string_view bytes, Take take)
{
    for (pbf_reader message(bytes); message.next();) {
        if (message.tag_and_type() == bytes_field(1))
            take(message.get_view());
        else
            message.skip();
    }
}

// A cell of under 128 bytes, as nearly all are, is: 0A length [0A length-2 text]. Returns how many
// bytes of `data` that took, or 0 for any other form.
size_t read_short_cell(std::string_view data, Cell &cell)
{
    constexpr char tag = bytes_field(1);
    if (data.size() < 2 || data[0] != tag)
        return 0;
    const size_t length = static_cast<unsigned char>(data[1]);
    if (length == 0)
        return 2;
    if (length < 2 || length > 127 || length + 2 > data.size() || data[2] != tag ||
        static_cast<unsigned char>(data[3]) != length - 2)
        return 0;
    cell = Cell::of_text({data.data() + 4, length - 2});
    return length + 2;
}

// Returns how many values there are so far, counting no further than `enough`.
size_t decode_values(std::string_view data, std::span<Cell> cells, size_t count, size_t enough)
{
    Cell unwanted;
    while (!data.empty() && count < enough) {
        Cell &cell = count < cells.size() ? cells[count] : unwanted;
        if (const size_t taken = read_short_cell(data, cell); taken > 0) [[likely]] {
            data.remove_prefix(taken);
            ++count;
            continue;
        }
        pbf_reader message(data);
        message.next();
        if (message.tag_and_type() == bytes_field(1)) {
            for_each_item(message.get_view(),
                          [&](std::string_view text) { cell = Cell::of_text(text); });
            ++count;
        } else {
            message.skip();
        }
        data = message.data();
    }
    return count;
}

void decode_attribute(std::string_view bytes, PageBuffer &page)
{
    Attribute attribute{"", ""};
    for (pbf_reader message(bytes); message.next();) {
        if (message.tag_and_type() == bytes_field(1))
            attribute.key = message.get_view();
        else if (message.tag_and_type() == bytes_field(2))
            attribute.value = message.get_view();
        else
            message.skip();
    }
    page.add_attribute(attribute.key, attribute.value);
}

// A record begins with its cursors, which nothing reads. This passes over them faster than
// protozero.
std::string_view without_cursors(std::string_view record)
{
    for (const uint32_t tag : {bytes_field(4), bytes_field(5)}) {
        if (record.size() < 2 || static_cast<unsigned char>(record[0]) != tag)
            continue;
        if (const size_t length = static_cast<unsigned char>(record[1]);
            length < 128 && length + 2 <= record.size())
            record.remove_prefix(length + 2);
    }
    return record;
}

[[gnu::flatten]] void decode_record(std::string_view bytes, size_t max_values, PageBuffer &page)
{
    const std::span<Cell> cells(page.begin_record(), page.width());
    Record &record = page.all().back();
    record.sequence = record.system_time = -1;
    // Extra values matter only to a caller that wants the last field.
    const size_t enough = cells.size() < max_values ? cells.size() : max_values + 1;
    size_t values = 0;
    for (pbf_reader message(without_cursors(bytes)); message.next();) {
        switch (message.tag_and_type()) {
        case integer_field(6):
            record.sequence = message.get_int64();
            break;
        case integer_field(7):
            record.system_time = message.get_int64();
            break;
        case bytes_field(8):
            for_each_item(message.get_view(),
                          [&](std::string_view pair) { decode_attribute(pair, page); });
            break;
        case bytes_field(9):
            values = decode_values(message.get_view(), cells, values, enough);
            break;
        default:
            message.skip();
        }
    }
    if (values > max_values)
        fail_extra_values(max_values);
}

void decode_batch_entry(pbf_reader message, const CellMap &cell_map, PageBuffer &page)
{
    int64_t sequence = -1;
    int64_t system_time = -1;
    std::string_view batch;
    while (message.next()) {
        switch (message.tag_and_type()) {
        case integer_field(3):
            sequence = message.get_int64();
            break;
        case integer_field(4):
            system_time = message.get_int64();
            break;
        case bytes_field(6):
            batch = message.get_view();
            break;
        default:
            message.skip();
        }
    }
    const size_t first = page.count();
    if (first > 0 && page.all().back().sequence == sequence)
        fail_reply("has two batches with one sequence");
    decode_batch(batch, cell_map, page);
    for (Record &record : page.all().subspan(first)) {
        record.sequence = sequence;
        record.system_time = system_time;
    }
}

void decode_message(pbf_reader message, bool batches, const CellMap &cell_map, ReadReply &reply)
{
    const size_t max_values = batches ? 0 : cell_map.positional_values();
    while (message.next()) {
        switch (message.tag_and_type()) {
        case bytes_field(1):
            reply.next_cursor = checked_cursor(message.get_view());
            break;
        case integer_field(2):
            reply.stated_entries = message.get_int64();
            reply.page->expect(*reply.stated_entries);
            break;
        case integer_field(3):
            reply.start_sequence = message.get_int64();
            break;
        case bytes_field(4):
            if (batches)
                decode_batch_entry(message.get_message(), cell_map, *reply.page);
            else
                decode_record(message.get_view(), max_values, *reply.page);
            ++reply.entries;
            break;
        case integer_field(5):
            reply.latest_sequence = message.get_int64();
            break;
        case integer_field(6):
            reply.latest_time = message.get_int64();
            break;
        default:
            message.skip();
        }
    }
}

} // namespace

void decode_framed(Protocol format, Bytes body, const CellMap &cell_map, ReadReply &reply)
{
    const std::string_view message = unframe(reply.page->keep(std::move(body)));
    parse_protobuf(
        [&] { decode_message(pbf_reader(message), format == Protocol::Batch, cell_map, reply); });
}

} // namespace datahub::client
