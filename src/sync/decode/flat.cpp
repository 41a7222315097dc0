// One record for each change, with field names that its user chooses, as the OGG plugin writes.
#include <algorithm>

#include <fmt/format.h>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/sync/decode/flagged.hpp"

namespace datahub::sync {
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
    FlatDecoder(size_t operation, std::vector<KeyFields> key)
        : operation_(operation), key_(std::move(key))
    {
    }

    void decode(const client::Record &record, EventBuffer &events) override
    {
        const client::Cell &flag = record.cell(operation_);
        switch (operation_letter(flag)) {
        case 'I':
            events.add(Operation::Insert, *table_).after = record.cells;
            break;
        case 'D':
            events.add(Operation::Delete, *table_).before = with_old_key(record, true, events);
            break;
        case 'U': {
            Event &event = events.add(Operation::Update, *table_);
            event.after = with_old_key(record, false, events);
            if (has_old_key(record))
                event.before = with_old_key(record, true, events);
            break;
        }
        default:
            events.reject(DecodeError(fmt::format("unknown change: operation {}", quote_flag(flag)),
                                      "The operation must be I, U, D, INSERT, UPDATE or DELETE."),
                          *table_, record.cells);
        }
    }

    std::vector<size_t> fields_read() const override { return {operation_}; }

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
            return record.cells;
        const size_t last_key = std::ranges::max(key_, {}, &KeyFields::after).after;
        const std::span<client::Cell> image =
            events.new_image(std::max(record.cells.size(), last_key + 1));
        for (size_t field = 0; field < image.size(); field++)
            image[field] = record.cell(field);
        for (const auto [before, after] : key_)
            if (!record.cell(before).is_null() && (prefer_old || image[after].is_null()))
                image[after] = record.cell(before);
        return {image};
    }

    const size_t operation_;
    const std::vector<KeyFields> key_;
    const std::shared_ptr<const SourceTable> table_ = std::make_shared<SourceTable>();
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
    return std::make_unique<FlatDecoder>(operation, std::move(key));
}

} // namespace datahub::sync
