#include "datahub_fdw/client/codec/row.hpp"

#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

template <class Integer>
std::optional<Cell> integer_value(std::string_view text)
{
    const auto value = parse_number<Integer>(text);
    return value ? std::optional(Cell::of_integer(*value)) : std::nullopt;
}

template <class Real>
std::optional<Cell> real_value(std::string_view text, CellKind kind)
{
    const auto value = parse_number<Real>(text);
    return value ? std::optional(Cell::of_real(*value, kind)) : std::nullopt;
}

std::optional<Cell> boolean_value(std::string_view text)
{
    const bool yes = text == "1" || equal_ignoring_case(text, "true");
    if (!yes && text != "0" && !equal_ignoring_case(text, "false"))
        return std::nullopt;
    return Cell::of_integer(yes ? 1 : 0, CellKind::Boolean);
}

// Digits with an optional sign, point and exponent. DECIMAL has no NaN and no infinity.
bool is_decimal(std::string_view text)
{
    double value = 0;
    const char *end = text.data() + text.size();
    return !text.empty() && text.find_first_not_of("0123456789+-.eE") == std::string_view::npos &&
           std::from_chars(text.data(), end, value).ptr == end;
}

} // namespace

std::optional<Cell> typed_value(FieldType type, std::string_view text)
{
    switch (type) {
    case FieldType::TinyInt:
        return integer_value<int8_t>(text);
    case FieldType::SmallInt:
        return integer_value<int16_t>(text);
    case FieldType::Integer:
        return integer_value<int32_t>(text);
    case FieldType::BigInt:
    case FieldType::Timestamp:
        return integer_value<int64_t>(text);
    case FieldType::Float:
        return real_value<float>(text, CellKind::Float);
    case FieldType::Double:
        return real_value<double>(text, CellKind::Double);
    case FieldType::Boolean:
        return boolean_value(text);
    case FieldType::Decimal:
        return is_decimal(text) ? std::optional(Cell::of_text(text)) : std::nullopt;
    default:
        return Cell::of_text(text);
    }
}

} // namespace datahub::client
