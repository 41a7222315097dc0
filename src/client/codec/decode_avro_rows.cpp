// The rows of a version 1 batch: Avro's binary encoding of each field, then of the attributes.
#include "datahub_fdw/client/codec/batch.hpp"
#include "datahub_fdw/client/codec/protobuf.hpp"

namespace datahub::client::batch {

namespace {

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

} // namespace

void decode_avro_rows(std::string_view body, size_t count, std::span<const Column> columns,
                      PageBuffer &page)
{
    try {
        read_rows(AvroReader(body), count, columns, page);
    } catch (const protozero::exception &) {
        fail_sizes();
    }
}

} // namespace datahub::client::batch
