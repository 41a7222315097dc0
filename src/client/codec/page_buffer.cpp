#include "datahub_fdw/client/codec/page_buffer.hpp"
#include "datahub_fdw/client/codec/metadata.hpp"
#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

CellMap::CellMap(const Topic &topic, std::shared_ptr<const Schema> base,
                 const std::vector<bool> &wanted)
    : blob(topic.blob), schema(std::move(base))
{
    if (blob) {
        versions[blob_version] = {Column{FieldType::String, false, 0}};
        width = 1;
        return;
    }
    if (Schema united = unite(*schema, topic.versions);
        united.fields.size() > schema->fields.size())
        schema = std::make_shared<Schema>(std::move(united));

    std::map<std::string, uint32_t> cells;
    for (uint32_t i = 0; i < schema->fields.size(); ++i)
        cells.emplace(to_lower(schema->fields[i].name), i);
    for (const auto &[id, version] : topic.versions) {
        std::vector<Column> &columns = versions[id];
        for (const Field &field : version.fields)
            columns.push_back({field.type, !field.not_null, cells.at(to_lower(field.name))});
    }

    width = schema->fields.size();
    while (width > 0 && width <= wanted.size() && !wanted[width - 1])
        --width;
}

size_t CellMap::positional_values() const
{
    size_t most = 0;
    for (const auto &[id, columns] : versions) {
        for (size_t i = 0; i < columns.size(); ++i) {
            if (columns[i].cell != i)
                throw Error(ErrorKind::Unsupported,
                            "DataHub topic's schema versions need the batch protocol",
                            "They order their fields differently, and only batches tell a "
                            "record's version.",
                            "Set the option protocol to auto or batch.");
        }
        most = std::max(most, columns.size());
    }
    return most;
}

PageBuffer::PageBuffer(const CellMap &cell_map, size_t max_bytes)
    : width_(cell_map.width), max_bytes_(max_bytes)
{
    schema = cell_map.schema;
}

void PageBuffer::check_room(size_t bytes) const
{
    if (bytes > room())
        fail_too_large(bytes);
}

void PageBuffer::fail_too_large(size_t bytes) const
{
    throw TooLarge(used_ + bytes, max_bytes_);
}

std::string_view PageBuffer::keep(Bytes bytes)
{
    use(bytes.size() + sizeof(Bytes));
    return view(bodies_.emplace_back(std::move(bytes)));
}

void PageBuffer::expect(size_t records)
{
    if (all_.has_room(std::min<size_t>(records, limits::batch_records)))
        return;
    // Growing by at least half keeps many small hints cheap.
    const size_t total =
        count() + std::min(std::max(records, count() / 2), room() / record_bytes());
    all_.reserve(total);
    first_attributes_.reserve(total);
    cells_.reserve(total * width_);
}

void PageBuffer::add_attribute(std::string_view key, std::string_view value)
{
    use(sizeof(Attribute));
    attributes_.push_back({key, value});
}

void PageBuffer::add_unreadable(std::string reason, std::string_view batch)
{
    use(sizeof(UnreadableBatch) + reason.size());
    unreadable_.push_front({std::move(reason), batch});
    begin_record();
    all().back().unreadable = &unreadable_.front();
}

void PageBuffer::truncate(size_t records)
{
    if (records >= count())
        return;
    const size_t attributes = first_attributes_.data()[records];
    used_ -= (count() - records) * record_bytes() +
             (attributes_.size() - attributes) * sizeof(Attribute);
    all_.truncate(records);
    first_attributes_.truncate(records);
    cells_.truncate(records * width_);
    attributes_.truncate(attributes);
}

void PageBuffer::seal()
{
    const std::span<Record> records = all();
    const uint32_t *first = first_attributes_.data();
    int64_t previous = 0;
    for (size_t i = 0; i < records.size(); ++i) {
        Record &record = records[i];
        if (record.sequence < previous || record.sequence >= limits::sequence)
            fail_reply("has records with missing or disordered sequences");
        if (record.system_time < 0 || record.system_time >= limits::system_time)
            fail_reply("has a record with a missing or invalid system time");
        previous = record.sequence;
        const size_t end = i + 1 < records.size() ? first[i + 1] : attributes_.size();
        record.cells = {cells_.data() + i * width_, width_};
        record.attributes = {attributes_.data() + first[i], end - first[i]};
    }
    records_ = records;
    bytes_ = sizeof(*this) + all_.bytes_held() + cells_.bytes_held() + attributes_.bytes_held() +
             first_attributes_.bytes_held();
    for (const Bytes &body : bodies_)
        bytes_ += sizeof(Bytes) + body.bytes_held();
}

} // namespace datahub::client
