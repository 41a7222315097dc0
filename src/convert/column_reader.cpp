#include "datahub_fdw/convert/column_reader.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/convert/key_check.hpp"
#include "datahub_fdw/pg/text.hpp"

namespace datahub::convert {
namespace {

using client::Cell;
using client::FieldType;

std::string describe_fields(const client::Topic &topic)
{
    if (topic.blob)
        return "It is a BLOB topic, whose records are in the column _data.";
    std::vector<std::string> names;
    for (const client::Field &field : topic.schema->fields)
        names.push_back(pg::printable(field.name));
    return fmt::format("The topic's fields are: {}.", client::join(names));
}

} // namespace

size_t find_field(const Source &source, const SourceColumn &column, const client::Topic &topic)
{
    Assert(column.origin == Origin::Field || column.origin == Origin::Data);
    if (topic.blob && column.origin == Origin::Data)
        return 0;
    if (const auto index = topic.schema->find(pg::to_utf8(column.field)))
        return *index;
    throw pg::Error(ERRCODE_FDW_COLUMN_NAME_NOT_FOUND,
                    fmt::format("topic {} has no field {} for column {} of foreign table {}",
                                topic_label(source.topic), pg::quoted(column.field),
                                pg::quoted(column.name), pg::quoted(source.name)))
        .detail(describe_fields(topic))
        .hint(topic.blob ? "Drop the column, or rename it to _data."
                         : "Drop or rename the column, name its field with the column option "
                           "\"field\", or add "
                           "the field with datahub.append_field.");
}

CellFormat cell_format(const Source &source, const SourceColumn &column, const client::Topic &topic)
{
    CellFormat format{.type = FieldType::String,
                      .microseconds_per_tick = microseconds_per(column.timestamp_unit),
                      .options = source.values,
                      .table = source.relid,
                      .column = column.attnum};
    switch (column.origin) {
    case Origin::Field:
    case Origin::Data: {
        const size_t field = find_field(source, column, topic);
        format.raw_bytes = topic.blob;
        if (!topic.blob)
            format.type = topic.schema->fields[field].type;
        break;
    }
    case Origin::Shard:
    case Origin::Sequence:
    case Origin::BatchIndex:
        format.type = FieldType::Integer; // a BIGINT could be read as a time
        break;
    case Origin::SystemTime:
        format.type = FieldType::Timestamp;
        format.microseconds_per_tick = microseconds_per(TimestampUnit::Millisecond);
        format.unit_is_certain = true;
        break;
    case Origin::Attributes:
        format.type = FieldType::Json;
        break;
    }
    return format;
}

std::optional<ColumnReader> ColumnReader::bind(const Source &source, const SourceColumn &column,
                                               const client::Topic &topic, Oid type, int32 typmod)
{
    const CellFormat format = cell_format(source, column, topic);
    Conversion *conversion = pg::call([&] { return make_conversion(format, type, typmod); });
    if (conversion == nullptr)
        return std::nullopt;
    ColumnReader reader(column.origin, 0, conversion);
    if (reader.reads_cell())
        reader.field_ = find_field(source, column, topic);
    return reader;
}

ColumnReader ColumnReader::bind(const Source &source, const SourceColumn &column,
                                const client::Topic &topic)
{
    if (const auto reader = bind(source, column, topic, column.type, column.typmod))
        return *reader;
    const FieldType type = cell_format(source, column, topic).type;
    const Oid fitting = natural_type(column.origin == Origin::Sequence ? FieldType::BigInt : type);
    throw pg::Error(
        ERRCODE_DATATYPE_MISMATCH,
        fmt::format("column {} of foreign table {} has type {}, which does not fit {} values",
                    pg::quoted(column.name), pg::quoted(source.name), pg::type_name(column.type),
                    client::type_name(type)))
        .hint(fmt::format("Declare it as {} or text.", pg::type_name(fitting)));
}

void ColumnReader::watch_as_key() const
{
    pg::call([&] { convert::watch_as_key(*conversion_); });
}

Datum ColumnReader::read_metadata(const client::Page &page, const client::Record &record) const
{
    const auto convert = [&](int64 value) {
        return conversion_->convert(*conversion_, Cell::of_integer(value));
    };
    switch (origin_) {
    case Origin::Shard:
        return convert(page.shard);
    case Origin::Sequence:
        return convert(record.sequence);
    case Origin::BatchIndex:
        return convert(record.batch_index);
    case Origin::SystemTime:
        return convert(record.system_time);
    default:
        return convert_attributes(*conversion_, record.attributes);
    }
}

std::string describe_record(const client::TopicRef &topic, int shard, const client::Record &record)
{
    std::string text =
        fmt::format("topic {}, shard {}, sequence {}", topic_label(topic), shard, record.sequence);
    if (record.batch_index > 0)
        text += fmt::format(", batch index {}", record.batch_index);
    return text;
}

} // namespace datahub::convert
