#include <algorithm>

#include <fmt/format.h>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/stream/format.hpp"

namespace datahub::sync {
namespace {

bool is_among(const ControlFields &control, size_t count, std::string_view field)
{
    const std::string_view rest = control.strip_prefix(field);
    return rest.size() + control.prefix.size() == field.size() &&
           std::ranges::any_of(control.names.first(count), [&](std::string_view name) {
               return client::equal_ignoring_case(name, rest);
           });
}

} // namespace

std::string ControlFields::name(size_t index) const
{
    return std::string(prefix).append(names[index]);
}

bool ControlFields::has(std::string_view field) const
{
    return is_among(*this, names.size(), field);
}

bool ControlFields::requires_field(std::string_view field) const
{
    return is_among(*this, required, field);
}

std::string_view ControlFields::strip_prefix(std::string_view field) const
{
    const bool has_prefix = field.size() > prefix.size() &&
                            client::equal_ignoring_case(field.substr(0, prefix.size()), prefix);
    return has_prefix ? field.substr(prefix.size()) : field;
}

bool is_control_field(const Format &format, const FormatOptions &options, std::string_view field)
{
    const auto is_field = [&](std::string_view name) {
        return client::equal_ignoring_case(name, field);
    };
    if (format.mode == "flat")
        return is_field(options.operation_field) || std::ranges::any_of(options.old_key, is_field);
    return format.control.has(field);
}

bool is_column_field(const Format &format, const FormatOptions &options, std::string_view field)
{
    return !format.has_members && !is_control_field(format, options, field);
}

std::vector<size_t> chosen_fields(const Format &format, const FormatOptions &options,
                                  const client::Topic &topic)
{
    if (format.has_members)
        return {message_field(topic, options)};
    std::vector<size_t> chosen;
    for (size_t i = 0; i < topic.schema->fields.size(); i++)
        if (const std::string &name = topic.schema->fields[i].name;
            is_control_field(format, options, name) && !format.control.has(name))
            chosen.push_back(i);
    return chosen;
}

std::vector<std::string> field_names(const client::Topic &topic)
{
    std::vector<std::string> names;
    names.reserve(topic.schema->fields.size());
    for (const client::Field &field : topic.schema->fields)
        names.push_back(field.name);
    return names;
}

// Not all producers document the unit. Any time since 1973 tells it by its number of digits.
int64_t event_time(const client::Cell &cell)
{
    constexpr int64_t least_milliseconds = 100'000'000'000;
    const std::optional<int64_t> ticks =
        cell.kind == client::CellKind::Text      ? client::parse_number<int64_t>(cell.text())
        : cell.kind == client::CellKind::Integer ? std::optional(cell.integer)
                                                 : std::nullopt;
    if (ticks <= 0 || ticks >= least_milliseconds * 1'000'000)
        return Event::no_time;
    if (*ticks < least_milliseconds)
        return *ticks * 1'000'000;
    return *ticks < least_milliseconds * 1000 ? *ticks * 1000 : *ticks;
}

size_t message_field(const client::Topic &topic, const FormatOptions &options)
{
    if (topic.blob)
        return 0;
    const std::vector<client::Field> &fields = topic.schema->fields;
    const auto holds_text = [](const client::Field &field) {
        return field.type == client::FieldType::String || field.type == client::FieldType::Json;
    };
    if (options.message_field.empty()) {
        if ((fields.size() == 1 || fields.size() == 2) && std::ranges::all_of(fields, holds_text))
            return fields.size() - 1;
    } else if (const auto index = topic.schema->find(options.message_field);
               index && holds_text(fields[*index])) {
        return *index;
    }

    std::vector<std::string> described;
    described.reserve(fields.size());
    for (const client::Field &field : fields)
        described.push_back(fmt::format("{} {}", field.name, client::type_name(field.type)));
    throw DecodeError(
        options.message_field.empty()
            ? "cannot tell which field of the topic holds the JSON message"
            : fmt::format("the topic has no STRING field {}, which message_field names",
                          client::in_quotes(options.message_field)),
        fmt::format("Its fields are: {}.", fmt::join(described, ", ")),
        "Set datahub_message_field to the STRING field that holds the message.");
}

} // namespace datahub::sync
