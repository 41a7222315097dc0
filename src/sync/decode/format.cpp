#include <algorithm>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/sync/decode/format.hpp"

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

} // namespace datahub::sync
