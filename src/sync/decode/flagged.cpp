#include <fmt/core.h>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/sync/decode/flagged.hpp"
#include "datahub_fdw/sync/decode/named_tables.hpp"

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

class FlaggedDecoder final : public Decoder {
public:
    explicit FlaggedDecoder(Fields fields, bool takes_words = false)
        : fields_(fields), takes_words_(takes_words)
    {
    }

    void decode(const client::Record &record, EventBuffer &events) override
    {
        const Operation operation = operation_of(record);
        if (operation == Operation::Invalid)
            return events.reject(unknown_change(record), table_of(record), record.cells);
        Event &event = events.add(operation, table_of(record));
        event.time = event_time(record.cell(fields_.time));
        const bool is_old = operation == Operation::Delete || operation == Operation::BeforeImage;
        (is_old ? event.before : event.after) = record.cells;
    }

    std::vector<size_t> fields_read() const override
    {
        std::vector<size_t> fields{fields_.operation, fields_.before_flag, fields_.after_flag,
                                   fields_.database,  fields_.table,       fields_.time};
        std::erase(fields, Fields::absent);
        return fields;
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
    NamedTables tables_;
};

auto field_finder(const Format &format, const client::Topic &topic)
{
    return [&](size_t index) {
        return topic.schema->find(format.control.name(index)).value_or(Fields::absent);
    };
}

} // namespace

std::unique_ptr<Decoder> make_dts_decoder(const Format &format, const client::Topic &topic,
                                          const FormatOptions &)
{
    const auto find = field_finder(format, topic);
    return std::make_unique<FlaggedDecoder>(
        Fields{find(0), find(1), find(2), find(3), find(4), find(5)});
}

std::unique_ptr<Decoder> make_dataworks_decoder(const Format &format, const client::Topic &topic,
                                                const FormatOptions &)
{
    const auto find = field_finder(format, topic);
    return std::make_unique<FlaggedDecoder>(
        Fields{find(0), find(1), find(2), Fields::absent, find(3), std::min(find(4), find(6))});
}

std::unique_ptr<Decoder> make_oms_decoder(const Format &format, const client::Topic &topic,
                                          const FormatOptions &)
{
    const auto find = field_finder(format, topic);
    return std::make_unique<FlaggedDecoder>(
        Fields{find(0), find(1), find(2), find(3), find(4), find(5)}, true);
}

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

} // namespace datahub::sync
