#include "datahub_fdw/client/topic.hpp"

#include <array>

#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

// In the order of FieldType.
constexpr std::array type_names = {"TINYINT", "SMALLINT", "INTEGER", "BIGINT",    "FLOAT", "DOUBLE",
                                   "DECIMAL", "STRING",   "BOOLEAN", "TIMESTAMP", "JSON"};
static_assert(type_names.size() == static_cast<size_t>(FieldType::Json) + 1);

} // namespace

const char *type_name(FieldType type)
{
    return type_names[static_cast<size_t>(type)];
}

std::optional<FieldType> parse_field_type(std::string_view name)
{
    for (size_t i = 0; i < type_names.size(); ++i) {
        if (equal_ignoring_case(name, type_names[i]))
            return static_cast<FieldType>(i);
    }
    return std::nullopt;
}

std::optional<size_t> Schema::find(std::string_view name) const
{
    for (size_t i = 0; i < fields.size(); ++i) {
        if (equal_ignoring_case(name, fields[i].name))
            return i;
    }
    return std::nullopt;
}

} // namespace datahub::client
