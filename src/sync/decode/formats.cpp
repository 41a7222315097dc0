#include <fmt/format.h>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/sync/decode/flagged.hpp"
#include "datahub_fdw/sync/decode/formats.hpp"

namespace datahub::sync {
namespace {

// In mode "none" every record is a new row.
class PlainDecoder final : public Decoder {
public:
    static std::unique_ptr<Decoder> make(const Format &, const client::Topic &,
                                         const FormatOptions &)
    {
        return std::make_unique<PlainDecoder>();
    }

    void decode(const client::Record &record, EventBuffer &events) override
    {
        events.add(Operation::Insert, *table_).after = record.cells;
    }

private:
    const std::shared_ptr<const SourceTable> table_ = std::make_shared<SourceTable>();
};

constexpr Format all_formats[] = {
    {.mode = "none", .make_decoder = PlainDecoder::make, .has_changes = false},
    {.mode = "dts", .make_decoder = make_dts_decoder, .control = dts_fields, .has_pairs = true},
    {.mode = "dts_old",
     .make_decoder = make_dts_decoder,
     .control = old_dts_fields,
     .has_pairs = true},
    {.mode = "dataworks",
     .make_decoder = make_dataworks_decoder,
     .control = dataworks_fields,
     .has_pairs = true},
};

} // namespace

std::span<const Format> formats()
{
    return all_formats;
}

const Format *recognize_format(const std::vector<std::string> &field_names)
{
    for (const Format &format : formats())
        for (const std::string &name : field_names)
            if (format.control.required > 0 &&
                client::equal_ignoring_case(name, format.control.name(0)))
                return &format;
    return nullptr;
}

const Format &format_for(const Format &named, const std::vector<std::string> &)
{
    return named;
}

std::unique_ptr<Decoder> make_decoder(const Format &format, const client::Topic &topic,
                                      const FormatOptions &options)
{
    for (size_t i = 0; i < format.control.required; i++) {
        if (topic.schema->find(format.control.name(i)))
            continue;
        std::vector<std::string> names;
        for (const client::Field &field : topic.schema->fields)
            names.push_back(field.name);
        const Format *likely = recognize_format(names);
        throw DecodeError(fmt::format(R"(the topic has no field "{}", which sync_mode "{}" needs)",
                                      format.control.name(i), format.mode),
                          fmt::format("Its fields are: {}.", fmt::join(names, ", ")),
                          likely == &format
                              ? "A change stream needs the operation and both flags."
                              : fmt::format("Set datahub_sync_mode to '{}'.",
                                            likely != nullptr ? likely->mode : "none"));
    }
    return format.make_decoder(format, topic, options);
}

} // namespace datahub::sync
