#include <algorithm>

#include <fmt/core.h>
#include <fmt/format.h>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/stream/flat.hpp"

namespace datahub::sync {
namespace {

using client::Cell;

// Indexes into the topic's schema. A field that the topic lacks reads as NULL.
struct Fields {
    static constexpr size_t absent = SIZE_MAX;
    size_t operation, before_flag, after_flag, database, table, time;
};

// The cell's one letter in upper case, '\0' if it is blank, and '?' for anything else.
char letter(const Cell &cell)
{
    if (cell.kind != client::CellKind::Text)
        return cell.is_null() ? '\0' : '?';
    const std::string_view text = cell.size == 1 ? cell.text() : client::trim(cell.text());
    if (text.size() != 1)
        return text.empty() ? '\0' : '?';
    return text[0] >= 'a' && text[0] <= 'z' ? static_cast<char>(text[0] - 'a' + 'A') : text[0];
}

// The same, or the initial of INSERT, UPDATE or DELETE.
char operation_letter(const Cell &cell)
{
    if (cell.kind == client::CellKind::Text && cell.size > 1)
        for (const std::string_view word : {"INSERT", "UPDATE", "DELETE"})
            if (client::equal_ignoring_case(client::trim(cell.text()), word))
                return word.front();
    return letter(cell);
}

std::string quote_flag(const Cell &cell)
{
    client::CellScratch scratch;
    return cell.is_null() ? "NULL" : fmt::format("\"{}\"", cell_text(cell, scratch).substr(0, 20));
}

// The source tables of a topic, whose columns are its fields. They differ only in their names.
class FieldTables {
public:
    FieldTables(const client::Topic &topic, const FormatOptions &options)
    {
        if (topic.blob)
            shape_.columns.push_back({"_data", value::payload_type(), true});
        for (const client::Field &field : topic.schema->fields)
            shape_.columns.push_back({field.name, value::wire_type_of(field.type), true});
        for (const std::string &name : options.key_fields)
            if (const std::optional<size_t> field = topic.schema->find(name))
                shape_.key_columns.push_back(*field);
    }

    // The result is valid until the next call, and for as long as a page has events of it.
    const SourceTable &find(std::string_view database = {}, std::string_view name = {})
    {
        constexpr size_t most_columns = 100'000;
        if (last_ != nullptr && last_->name == name && last_->database == database)
            return *last_;
        if (const auto known = tables_.find({database, name}); known != tables_.end())
            return *(last_ = known->second.get());
        if (tables_.size() * shape_.columns.size() >= most_columns)
            tables_.clear();
        auto table = std::make_shared<SourceTable>(shape_);
        table->database = database;
        table->name = name;
        last_ = table.get();
        tables_.emplace(Name{last_->database, last_->name}, std::move(table));
        return *last_;
    }

    // A record from before a field was added is NULL there.
    Image row_of(const client::Record &record, EventBuffer &events) const
    {
        return record.cells.size() >= shape_.columns.size() ? Image(record.cells)
                                                            : Image(copy_of(record, events));
    }
    std::span<Cell> copy_of(const client::Record &record, EventBuffer &events) const
    {
        const std::span<Cell> image = events.new_image(shape_.columns.size());
        for (size_t field = 0; field < image.size(); field++)
            image[field] = record.cell(field);
        return image;
    }

private:
    using Name = std::pair<std::string_view, std::string_view>;

    SourceTable shape_;
    std::map<Name, std::shared_ptr<const SourceTable>> tables_;
    const SourceTable *last_ = nullptr;
};

// In mode "none" every record is a new row.
class PlainDecoder final : public Decoder {
public:
    explicit PlainDecoder(FieldTables tables) : tables_(std::move(tables)) {}

    void decode(const client::Record &record, EventBuffer &events) override
    {
        events.add(Operation::Insert, tables_.find()).after = tables_.row_of(record, events);
    }

private:
    FieldTables tables_;
};

class FlaggedDecoder final : public Decoder {
public:
    FlaggedDecoder(FieldTables tables, Fields fields, bool takes_words = false)
        : fields_(fields), takes_words_(takes_words), tables_(std::move(tables))
    {
    }

    void decode(const client::Record &record, EventBuffer &events) override
    {
        const Operation operation = operation_of(record);
        if (operation == Operation::Invalid)
            return events.reject(unknown_change(record), table_of(record),
                                 tables_.row_of(record, events));
        Event &event = events.add(operation, table_of(record));
        event.time = event_time(record.cell(fields_.time));
        (has_after(operation) ? event.after : event.before) = tables_.row_of(record, events);
    }

private:
    Operation operation_of(const client::Record &record) const
    {
        const Cell &operation = record.cell(fields_.operation);
        switch (takes_words_ ? operation_letter(operation) : letter(operation)) {
        case 'I':
        case 'F':
            return Operation::Insert;
        case 'D':
            return Operation::Delete;
        case 'U': {
            const bool before = letter(record.cell(fields_.before_flag)) == 'Y';
            const bool after = letter(record.cell(fields_.after_flag)) == 'Y';
            if (before != after)
                return before ? Operation::BeforeImage : Operation::AfterImage;
            return Operation::Invalid;
        }
        default:
            return Operation::Invalid;
        }
    }

    const SourceTable &table_of(const client::Record &record)
    {
        client::CellScratch scratch[2];
        return tables_.find(cell_text(record.cell(fields_.database), scratch[0]),
                            cell_text(record.cell(fields_.table), scratch[1]));
    }

    DecodeError unknown_change(const client::Record &record) const
    {
        return DecodeError(
            fmt::format("unknown change: operation {}, before flag {}, after flag {}",
                        quote_flag(record.cell(fields_.operation)),
                        quote_flag(record.cell(fields_.before_flag)),
                        quote_flag(record.cell(fields_.after_flag))),
            takes_words_
                ? "The operation must be INSERT, DELETE, or UPDATE with exactly one of the flags Y."
                : "The operation must be I, F, D, or U with exactly one of the flags Y.");
    }

    const Fields fields_;
    const bool takes_words_;
    FieldTables tables_;
};

auto field_finder(const Format &format, const client::Topic &topic)
{
    return [&](size_t index) {
        return topic.schema->find(format.control.name(index)).value_or(Fields::absent);
    };
}

} // namespace

std::unique_ptr<Decoder> make_plain_decoder(const Format &, const client::Topic &topic,
                                            const FormatOptions &options)
{
    return std::make_unique<PlainDecoder>(FieldTables(topic, options));
}

std::unique_ptr<Decoder> make_dts_decoder(const Format &format, const client::Topic &topic,
                                          const FormatOptions &options)
{
    const auto find = field_finder(format, topic);
    return std::make_unique<FlaggedDecoder>(
        FieldTables(topic, options), Fields{find(0), find(1), find(2), find(3), find(4), find(5)});
}

std::unique_ptr<Decoder> make_dataworks_decoder(const Format &format, const client::Topic &topic,
                                                const FormatOptions &options)
{
    const auto find = field_finder(format, topic);
    return std::make_unique<FlaggedDecoder>(
        FieldTables(topic, options),
        Fields{find(0), find(1), find(2), Fields::absent, find(3), std::min(find(4), find(6))});
}

std::unique_ptr<Decoder> make_oms_decoder(const Format &format, const client::Topic &topic,
                                          const FormatOptions &options)
{
    const auto find = field_finder(format, topic);
    return std::make_unique<FlaggedDecoder>(
        FieldTables(topic, options), Fields{find(0), find(1), find(2), find(3), find(4), find(5)},
        true);
}

// One record for each change, with field names that its user chooses, as the OGG plugin writes.

namespace {

// A key column's two fields.
struct KeyFields {
    size_t before, after;
};

size_t find_field(const client::Topic &topic, const std::string &name, std::string_view property)
{
    if (const std::optional<size_t> index = topic.schema->find(name))
        return *index;
    throw DecodeError(
        fmt::format("the topic has no field {}, which {} names", client::in_quotes(name), property),
        fmt::format("Its fields are: {}.", fmt::join(field_names(topic), ", ")));
}

class FlatDecoder final : public Decoder {
public:
    FlatDecoder(FieldTables tables, size_t operation, std::vector<KeyFields> key)
        : operation_(operation), key_(std::move(key)), tables_(std::move(tables))
    {
    }

    void decode(const client::Record &record, EventBuffer &events) override
    {
        const client::Cell &flag = record.cell(operation_);
        switch (operation_letter(flag)) {
        case 'I':
            events.add(Operation::Insert, tables_.find()).after = tables_.row_of(record, events);
            break;
        case 'D':
            events.add(Operation::Delete, tables_.find()).before =
                with_old_key(record, true, events);
            break;
        case 'U': {
            Event &event = events.add(Operation::Update, tables_.find());
            event.after = with_old_key(record, false, events);
            if (has_old_key(record))
                event.before = with_old_key(record, true, events);
            event.before_is_whole = false;
            break;
        }
        default:
            events.reject(DecodeError(fmt::format("unknown change: operation {}", quote_flag(flag)),
                                      "The operation must be I, U, D, INSERT, UPDATE or DELETE."),
                          tables_.find(), tables_.row_of(record, events));
        }
    }

private:
    bool has_old_key(const client::Record &record) const
    {
        return std::ranges::any_of(
            key_, [&](KeyFields key) { return !record.cell(key.before).is_null(); });
    }

    // A value that was not logged is NULL, so each of a key column's fields stands in for the
    // other.
    Image with_old_key(const client::Record &record, bool prefer_old, EventBuffer &events) const
    {
        if (!has_old_key(record))
            return tables_.row_of(record, events);
        const std::span<Cell> image = tables_.copy_of(record, events);
        for (const auto [before, after] : key_)
            if (!record.cell(before).is_null() && (prefer_old || image[after].is_null()))
                image[after] = record.cell(before);
        return {image};
    }

    const size_t operation_;
    const std::vector<KeyFields> key_;
    FieldTables tables_;
};

} // namespace

std::unique_ptr<Decoder> make_flat_decoder(const Format &, const client::Topic &topic,
                                           const FormatOptions &options)
{
    if (options.operation_field.empty())
        throw DecodeError(
            R"(sync_mode "flat" needs the property operation_field)",
            fmt::format("The topic's fields are: {}.", fmt::join(field_names(topic), ", ")),
            "Set datahub_operation_field to the field that holds I, U or D.");
    const size_t operation = find_field(topic, options.operation_field, "operation_field");
    if (!options.old_key.empty() && options.old_key.size() != options.key_fields.size())
        throw DecodeError(
            fmt::format("old_key lists {} fields, but the key is filled from {}",
                        options.old_key.size(), options.key_fields.size()),
            {}, "Set datahub_old_key to one field for each column of the key, in the key's order.");
    std::vector<KeyFields> key;
    key.reserve(options.old_key.size());
    for (size_t i = 0; i < options.old_key.size(); i++)
        key.push_back({find_field(topic, options.old_key[i], "old_key"),
                       find_field(topic, options.key_fields[i], "the key")});
    return std::make_unique<FlatDecoder>(FieldTables(topic, options), operation, std::move(key));
}

} // namespace datahub::sync
