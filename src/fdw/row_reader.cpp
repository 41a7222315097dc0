#include "datahub_fdw/fdw/row_reader.hpp"
#include "datahub_fdw/pg/text.hpp"

namespace datahub::fdw {

RowReader::RowReader(const Source &source, const client::Topic &topic,
                     std::span<const AttrNumber> used)
    : topic_(&source.topic), wanted_fields_(topic.blob ? 1 : topic.schema->fields.size())
{
    for (const SourceColumn &column : source.columns) {
        const ColumnReader reader = ColumnReader::bind(source, column, topic);
        if (std::ranges::find(used, column.attnum) == used.end())
            continue;
        columns_.push_back({reader, column.attnum - 1, &column.name});
        if (const std::optional<size_t> field = reader.field())
            wanted_fields_[*field] = true;
    }
    // Neighbours share cache lines.
    constexpr size_t cells_per_line = 64 / sizeof(client::Cell);
    for (size_t field = 0; field < wanted_fields_.size(); ++field)
        if (wanted_fields_[field] &&
            (prefetched_fields_.empty() || field >= prefetched_fields_.back() + cells_per_line))
            prefetched_fields_.push_back(field);
}

// A page was decoded on another core, and waiting for its memory costs as much as converting it.
void RowReader::prefetch(std::span<const client::Record> upcoming) const
{
    constexpr size_t distance = 4;
    if (upcoming.size() <= 2 * distance)
        return;
    for (const size_t field : prefetched_fields_) {
        __builtin_prefetch(&upcoming[2 * distance].cell(field));
        if (const client::Cell &cell = upcoming[distance].cell(field);
            cell.kind == client::CellKind::Text)
            __builtin_prefetch(cell.data);
    }
}

void RowReader::read(const client::Page &page, const client::Record &record, Datum *values,
                     bool *nulls) const
{
    const Column *volatile current = nullptr;
    try {
        pg::call([&] {
            for (const Column &column : columns_) {
                current = &column;
                values[column.index] = column.reader.read(page, record, &nulls[column.index]);
            }
        });
    } catch (pg::Error &error) {
        if (ERRCODE_TO_CATEGORY(error.sqlstate()) != ERRCODE_OPERATOR_INTERVENTION)
            error.prefix("could not read " + describe_record(*topic_, page.shard, record) +
                         ", column " + pg::quoted(*current->name));
        throw;
    }
}

} // namespace datahub::fdw
