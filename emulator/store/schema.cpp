#include "store/schema.hpp"

#include "error.hpp"
#include "limits.hpp"
#include "text.hpp"

#include <cmath>

namespace datahub::emulator {
namespace {

// In the order of FieldType.
const std::vector<std::string_view> &type_names()
{
    static const std::vector<std::string_view> names = {
        "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "TIMESTAMP", "FLOAT",
        "DOUBLE",  "BOOLEAN",  "DECIMAL", "STRING", "JSON"};
    return names;
}

std::string_view type_name(FieldType type)
{
    return type_names().at(static_cast<size_t>(type));
}

[[noreturn]] void refuse(const Field &field, std::string_view text)
{
    // The Python SDK's tests compare the service's messages for DECIMAL and DOUBLE.
    if (field.type == FieldType::decimal)
        malformed_record("Decimal field invalid: {}", printable(text));
    malformed_record(
        "Parse field value [{}] to {} failed: {}", printable(text), type_name(field.type),
        field.type == FieldType::double_precision ? "Cannot cast empty string to d" : field.name);
}

template <typename Number>
Number number_value(const Field &field, std::string_view text)
{
    const auto number = parse_number<Number>(text);
    if (!number)
        refuse(field, text);
    return *number;
}

// The syntax of a finite double, at any magnitude.
bool is_decimal(std::string_view text)
{
    if (text.starts_with('+') && !text.starts_with("+-"))
        text.remove_prefix(1);
    double number = 0;
    const char *end = text.data() + text.size();
    return !text.empty() && std::from_chars(text.data(), end, number).ptr == end &&
           std::isfinite(number);
}

} // namespace

Schema Schema::blob()
{
    return {{Field{"data", FieldType::blob, true}}};
}

Schema Schema::parse(std::string_view text)
{
    const Json json = Json::parse(text);
    Schema schema;
    for (const Json &field : json.at("fields").items()) {
        Field parsed{field.at("name").string(), parse_field_type(field.at("type")),
                     field.boolean_or("notnull", false)};
        const Json *comment = field.find("comment");
        if (comment != nullptr && comment->kind() == Json::Kind::boolean)
            parsed.boolean_comment = comment->boolean();
        else
            parsed.comment = field.string_or("comment");
        schema.add(std::move(parsed));
    }
    if (schema.fields.empty())
        invalid_parameter("The schema has no fields.");
    return schema;
}

void Schema::add(Field field)
{
    if (!is_name(field.name, 1, limits::name_bytes))
        invalid_parameter("Field name {} is invalid.", quote(field.name));
    if (fields.size() == limits::fields)
        invalid_parameter("The schema has too many fields.");
    for (const Field &other : fields)
        if (same_name(other.name, field.name))
            invalid_parameter("Field {} already exists.", field.name);
    fields.push_back(std::move(field));
}

std::string Schema::to_json(const Settings &settings) const
{
    JsonWriter out;
    out.key("fields").array();
    for (const Field &field : fields) {
        const std::string_view type = type_name(field.type);
        out.object().member("name", field.name);
        out.member("type", settings.type_case == "lower" ? lower(type) : std::string(type));
        if (field.not_null)
            out.member("notnull", true);
        if (field.boolean_comment)
            out.member("comment", *field.boolean_comment);
        else if (!field.comment.empty())
            out.member("comment", field.comment);
        out.end_object();
    }
    return out.end_array().finish();
}

// The last version cannot be deleted, so there is always one.
size_t newest_version(const Schemas &schemas)
{
    size_t version = schemas.size() - 1;
    while (schemas[version].deleted)
        version--;
    return version;
}

const Schema &live_schema(const Schemas &schemas, int64_t version)
{
    if (version < 0 || version >= std::ssize(schemas) || schemas[version].deleted)
        invalid_parameter("Schema version {} does not exist.", version);
    return schemas[version];
}

FieldType parse_field_type(const Json &name)
{
    return static_cast<FieldType>(name.choice(type_names()));
}

int64_t integer_value(const Field &field, std::string_view text)
{
    switch (field.type) {
    case FieldType::tinyint:
        return number_value<int8_t>(field, text);
    case FieldType::smallint:
        return number_value<int16_t>(field, text);
    case FieldType::integer:
        return number_value<int32_t>(field, text);
    default:
        return number_value<int64_t>(field, text);
    }
}

bool boolean_value(const Field &field, std::string_view text)
{
    if (text == "1" || same_name(text, "true"))
        return true;
    if (text != "0" && !same_name(text, "false"))
        refuse(field, text);
    return false;
}

float float_value(const Field &field, std::string_view text)
{
    return number_value<float>(field, text);
}

double double_value(const Field &field, std::string_view text)
{
    return number_value<double>(field, text);
}

void check_value(const Field &field, std::optional<std::string_view> text)
{
    if (!text) {
        if (field.not_null)
            malformed_record("Field {} does not allow null.", field.name);
        return;
    }
    switch (field.type) {
    case FieldType::real:
        float_value(field, *text);
        break;
    case FieldType::double_precision:
        double_value(field, *text);
        break;
    case FieldType::boolean:
        boolean_value(field, *text);
        break;
    case FieldType::decimal:
        if (!is_decimal(*text))
            refuse(field, *text);
        break;
    case FieldType::string:
    case FieldType::json:
        if (text->size() > limits::string_bytes)
            malformed_record("The value of field {} is longer than 2 MB.", field.name);
        break;
    case FieldType::blob:
        break;
    default:
        integer_value(field, *text);
    }
}

} // namespace datahub::emulator
