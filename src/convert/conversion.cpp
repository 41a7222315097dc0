// Each conversion takes the usual spelling of a value straight from the wire, and leaves any other
// to PostgreSQL's input function, which has the last word on what is valid and how to complain.
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/convert/binary.hpp"
#include "datahub_fdw/convert/cell_text.hpp"
#include "datahub_fdw/convert/conversion.hpp"
#include "datahub_fdw/convert/digits.hpp"
#include "datahub_fdw/convert/reporter.hpp"
#include "datahub_fdw/convert/ticks.hpp"
#include "datahub_fdw/convert/time_text.hpp"
#include "datahub_fdw/pg/compat.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"
}

namespace datahub::convert {
namespace {

using client::Cell;
using client::CellKind;
using client::FieldType;

Datum parse(Conversion &conversion, std::string_view text)
{
    return InputFunctionCall(&conversion.input, c_string(text), conversion.input_parameter,
                             conversion.typmod);
}

Datum by_input_function(Conversion &conversion, const Cell &cell)
{
    return parse(conversion, cell_as_text(conversion.from, cell));
}

// The input function would cut a long one in silence.
Datum to_name(Conversion &conversion, const Cell &cell)
{
    const std::string_view text = cell_as_text(conversion.from, cell);
    if (text.size() >= NAMEDATALEN)
        ereport(ERROR, errcode(ERRCODE_STRING_DATA_RIGHT_TRUNCATION),
                errmsg("value too long for type name"));
    return parse(conversion, text);
}

// Parses the text as the field's own type, before it is cast to the column's.
Datum parse_with(PGFunction input, const Conversion &conversion, const Cell &cell)
{
    return DirectFunctionCall3(input,
                               CStringGetDatum(c_string(cell_as_text(conversion.from, cell))),
                               ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
}

template <class Real>
bool parse_real(const Cell &cell, Real &value)
{
    if (cell.kind != CellKind::Text)
        return false;
    const auto parsed = std::from_chars(cell.data, cell.data + cell.size, value);
    return parsed.ec == std::errc() && parsed.ptr == cell.data + cell.size;
}

[[gnu::always_inline]] inline std::optional<int64> plain_integer(const Cell &cell)
{
    if (cell.kind == CellKind::Text)
        return parse_integer(cell.text());
    return cell.kind == CellKind::Integer ? std::optional(cell.integer) : std::nullopt;
}

int64 integer_of(const Conversion &conversion, const Cell &cell)
{
    const std::optional<int64> value = plain_integer(cell);
    return value ? *value : DatumGetInt64(parse_with(int8in, conversion, cell));
}

template <class Integer>
Datum to_integer(Conversion &conversion, const Cell &cell)
{
    if (const auto value = plain_integer(cell); value && std::in_range<Integer>(*value))
        return sizeof(Integer) == sizeof(int64) ? Int64GetDatum(*value)
                                                : Int32GetDatum(static_cast<int32>(*value));
    return by_input_function(conversion, cell);
}

bool is_zero(std::string_view digits)
{
    return digits.find_first_not_of("-0.") == std::string_view::npos;
}

// Libraries differ on underflow and on how to spell NaN, so PostgreSQL decides on those.
template <class Real>
Datum to_real(Conversion &conversion, const Cell &cell)
{
    constexpr bool single = std::is_same_v<Real, float>;
    Real value = 0;
    if (cell.kind == (single ? CellKind::Float : CellKind::Double))
        value = static_cast<Real>(cell.real);
    else if (cell.kind == CellKind::Integer)
        value = static_cast<Real>(cell.integer);
    else if (!parse_real(cell, value) || !(std::isnormal(value) || is_zero(cell.text())))
        return parse_with(single ? float4in : float8in, conversion, cell);
    return single ? Float4GetDatum(static_cast<float>(value)) : Float8GetDatum(value);
}

Datum to_numeric(Conversion &conversion, const Cell &cell)
{
    const bool binary_fraction =
        conversion.from.type == FieldType::Float || conversion.from.type == FieldType::Double;
    const std::string_view text = cell.kind == CellKind::Text && !binary_fraction
                                      ? cell.text()
                                      : cell_as_text(conversion.from, cell);
    const Datum value = numeric_from_decimal(text, conversion.typmod);
    return value != 0 ? value : by_input_function(conversion, cell);
}

Datum to_any_numeric(Conversion &conversion, const Cell &cell)
{
    return parse_with(numeric_in, conversion, cell);
}

Datum to_boolean(Conversion &conversion, const Cell &cell)
{
    if (cell.kind == CellKind::Boolean)
        return BoolGetDatum(cell.integer != 0);
    if (cell.kind == CellKind::Text && (cell.text() == "true" || cell.text() == "false"))
        return BoolGetDatum(cell.text() == "true");
    return by_input_function(conversion, cell);
}

Datum number_to_boolean(Conversion &conversion, const Cell &cell)
{
    if (const auto value = plain_integer(cell); value && (*value == 0 || *value == 1))
        return BoolGetDatum(*value == 1);
    const Datum number = to_any_numeric(conversion, cell);
    for (const int value : {0, 1})
        if (DatumGetBool(
                DirectFunctionCall2(numeric_eq, number, NumericGetDatum(int64_to_numeric(value)))))
            return BoolGetDatum(value == 1);
    ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
            errmsg("value \"%s\" is out of range for type boolean",
                   c_string(cell_as_text(conversion.from, cell))),
            errdetail("Only 0 and 1 convert to boolean."));
}

Datum to_timestamptz(Conversion &conversion, const Cell &cell)
{
    return read_ticks(conversion.from, integer_of(conversion, cell));
}

Datum string_to_time(Conversion &conversion, const Cell &cell)
{
    const std::string_view text =
        cell.kind == CellKind::Text ? cell.text() : cell_as_text(conversion.from, cell);
    if (const auto usual = read_usual_time(text, conversion.type, conversion.typmod))
        return *usual;
    if (is_iso_time(text))
        return parse(conversion, text);
    const std::optional<Datum> value =
        time_from_text(conversion.from, text, conversion.type, conversion.typmod);
    conversion.gave_null = !value;
    return value.value_or(0);
}

// As MySQL's BIT(n) holds a number. A signed field holds a BIT(64) in two's complement.
Datum number_to_bits(Conversion &conversion, const Cell &cell)
{
    constexpr int word = 64;
    const std::string_view digits = cell_as_text(conversion.from, cell);
    std::optional<uint64> value = client::parse_number<uint64>(digits);
    if (!value && conversion.typmod == word)
        value = parse_integer(digits);
    const int needed = value ? std::max(1, static_cast<int>(std::bit_width(*value))) : 0;
    if (!value || (conversion.typmod >= 0 && needed > conversion.typmod))
        ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
                errmsg("value \"%s\" is out of range for type %s", c_string(digits),
                       format_type_with_typemod(conversion.type, conversion.typmod)));

    const int width = conversion.typmod >= 0 ? conversion.typmod : needed;
    char *const bits = static_cast<char *>(palloc(width));
    for (int place = 0; place < width; place++)
        bits[width - 1 - place] = place < word && (*value >> place & 1) != 0 ? '1' : '0';
    return parse(conversion, {bits, static_cast<size_t>(width)});
}

// Both the types of numbers and those of bits read 0 and 1, but the latter need their padding.
Datum boolean_to_number(Conversion &conversion, const Cell &cell)
{
    const bool value = cell.kind == CellKind::Boolean
                           ? cell.integer != 0
                           : DatumGetBool(parse_with(boolin, conversion, cell));
    if (conversion.type == BITOID || conversion.type == VARBITOID)
        return number_to_bits(conversion, Cell::of_integer(value));
    return parse(conversion, value ? "1" : "0");
}

Datum to_text(Conversion &conversion, const Cell &cell)
{
    return varlena_of(cell_as_text(conversion.from, cell));
}

Datum string_to_text(Conversion &conversion, const Cell &cell)
{
    if (cell.kind == CellKind::Text && is_plain_ascii(cell.text()))
        return varlena_of(cell.text());
    return to_text(conversion, cell);
}

Datum to_bytes(Conversion & /*conversion*/, const Cell &cell)
{
    return varlena_of(cell.text());
}

Datum string_to_bytes(Conversion &conversion, const Cell &cell)
{
    return decode_binary(conversion.from, cell.kind == CellKind::Text
                                              ? cell.text()
                                              : cell_as_text(conversion.from, cell));
}

Datum to_jsonb(Conversion &conversion, const Cell &cell)
{
    const std::string_view text = cell_as_text(conversion.from, cell);
    const std::string_view kept = without_escaped_nul(text);
    if (kept.size() < text.size() && !conversion.from.options.strips_invalid_text()) {
        const char *hint = hint_to_set(conversion.from, "To discard it", "invalid_text", "strip");
        ereport(ERROR, errcode(ERRCODE_UNTRANSLATABLE_CHARACTER),
                errmsg("unsupported Unicode escape sequence"),
                errdetail("jsonb cannot hold \\u0000."), errhint("%s", hint));
    }
    return parse(conversion, kept);
}

// Follows a conversion with one of PostgreSQL's casts.
template <Conversion::Function first, PGFunction cast>
Datum then(Conversion &conversion, const Cell &cell)
{
    return DirectFunctionCall1(cast, first(conversion, cell));
}

// Follows a conversion with the function that applies the type's typmod, as on assignment.
template <Conversion::Function first, PGFunction limit>
Datum with_typmod(Conversion &conversion, const Cell &cell)
{
    const Datum value = first(conversion, cell);
    if (conversion.typmod < 0)
        return value;
    return DirectFunctionCall3(limit, value, Int32GetDatum(conversion.typmod), BoolGetDatum(false));
}

// The conversions that take a number as it is written.
Conversion::Function for_digits(Oid type)
{
    switch (type) {
    case INT2OID:
        return to_integer<int16>;
    case INT4OID:
        return to_integer<int32>;
    case INT8OID:
        return to_integer<int64>;
    case FLOAT4OID:
        return to_real<float>;
    case FLOAT8OID:
        return to_real<double>;
    case NUMERICOID:
        return to_numeric;
    default:
        return nullptr;
    }
}

Conversion::Function from_integer(Oid type)
{
    if (type == BITOID || type == VARBITOID)
        return number_to_bits;
    return type == BOOLOID ? number_to_boolean : for_digits(type);
}

// For a field with a fraction, which rounds to an integer as PostgreSQL's cast from its type does.
template <Conversion::Function read, PGFunction to_int2, PGFunction to_int4, PGFunction to_int8>
Conversion::Function from_fraction(Oid type)
{
    switch (type) {
    case INT2OID:
        return then<read, to_int2>;
    case INT4OID:
        return then<read, to_int4>;
    case INT8OID:
        return then<read, to_int8>;
    default:
        return from_integer(type);
    }
}

Conversion::Function from_ticks(Oid type)
{
    switch (type) {
    case TIMESTAMPTZOID:
        return with_typmod<to_timestamptz, timestamptz_scale>;
    case TIMESTAMPOID:
        return with_typmod<then<to_timestamptz, timestamptz_timestamp>, timestamp_scale>;
    case DATEOID:
        return then<to_timestamptz, timestamptz_date>;
    default:
        return nullptr;
    }
}

Conversion::Function from_string(const CellFormat &from, Oid type)
{
    switch (type) {
    case BOOLOID:
        return to_boolean;
    case JSONBOID:
        return to_jsonb;
    case BYTEAOID:
        return from.raw_bytes ? to_bytes : string_to_bytes;
    case DATEOID:
    case TIMEOID:
    case TIMETZOID:
    case TIMESTAMPOID:
    case TIMESTAMPTZOID:
        return string_to_time;
    default:
        return for_digits(type) != nullptr ? for_digits(type) : by_input_function;
    }
}

Conversion::Function to_string_type(FieldType from, Oid type)
{
    switch (type) {
    case TEXTOID:
        return from == FieldType::String ? string_to_text : to_text;
    case VARCHAROID:
        return with_typmod<to_text, varchar>;
    case BPCHAROID:
        return with_typmod<to_text, bpchar>;
    case NAMEOID:
        return to_name;
    default:
        return by_input_function;
    }
}

Conversion::Function choose(const CellFormat &from, Oid type)
{
    if (TypeCategory(type) == TYPCATEGORY_STRING)
        return to_string_type(from.type, type);

    switch (from.type) {
    case FieldType::TinyInt:
    case FieldType::SmallInt:
    case FieldType::Integer:
        return from_integer(type);
    case FieldType::BigInt:
        return from_ticks(type) != nullptr ? from_ticks(type) : from_integer(type);
    case FieldType::Timestamp:
        return type == INT8OID ? to_integer<int64> : from_ticks(type);
    case FieldType::Float:
        return type == FLOAT8OID ? then<to_real<float>, ftod>
                                 : from_fraction<to_real<float>, ftoi2, ftoi4, ftoi8>(type);
    case FieldType::Double:
        return type == FLOAT4OID ? then<to_real<double>, dtof>
                                 : from_fraction<to_real<double>, dtoi2, dtoi4, dtoi8>(type);
    case FieldType::Decimal:
        return from_fraction<to_any_numeric, numeric_int2, numeric_int4, numeric_int8>(type);
    case FieldType::Boolean:
        if (type == BOOLOID)
            return to_boolean;
        return from_integer(type) != nullptr ? boolean_to_number : nullptr;
    case FieldType::Json:
        return type == JSONBOID || type == JSONOID ? from_string(from, type) : nullptr;
    case FieldType::String:
        return from_string(from, type);
    }
    return nullptr;
}

void push_string(JsonbParseState **state, JsonbIteratorToken token, std::string_view text)
{
    JsonbValue value;
    value.type = jbvString;
    value.val.string.val = c_string(text);
    value.val.string.len = static_cast<int>(text.size());
    pushJsonbValue(state, token, &value);
}

} // namespace

Conversion *make_conversion(const CellFormat &from, Oid type, int32 typmod)
{
    const Oid base = getBaseTypeAndTypmod(type, &typmod);
    const Conversion::Function convert = choose(from, base);
    if (convert == nullptr)
        return nullptr;

    auto *conversion = new (palloc(sizeof(Conversion))) Conversion{};
    conversion->convert = convert;
    conversion->from = from;
    conversion->type = base;
    conversion->typmod = typmod;
    conversion->domain = base != type ? type : InvalidOid;
    conversion->memory = CurrentMemoryContext;
    Oid input = InvalidOid;
    getTypeInputInfo(base, &input, &conversion->input_parameter);
    fmgr_info(input, &conversion->input);
    return conversion;
}

void check_domain(Conversion &conversion, Datum value, bool isnull)
{
    domain_check(value, isnull, conversion.domain, &conversion.domain_cache, conversion.memory);
}

Datum timestamptz_from_ticks(int64 ticks, int64 microseconds_per_tick)
{
    return read_ticks({.type = client::FieldType::Timestamp,
                       .microseconds_per_tick = microseconds_per_tick,
                       .unit_is_certain = true},
                      ticks);
}

Datum convert_attributes(Conversion &conversion, std::span<const client::Attribute> attributes)
{
    Assert(conversion.from.type == client::FieldType::Json);
    JsonbParseState *state = nullptr;
    pushJsonbValue(&state, WJB_BEGIN_OBJECT, nullptr);
    for (const client::Attribute &attribute : attributes) {
        push_string(&state, WJB_KEY, storable_text(conversion.from, attribute.key));
        push_string(&state, WJB_VALUE, storable_text(conversion.from, attribute.value));
    }
    Jsonb *object = JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, nullptr));
    if (conversion.type == JSONBOID)
        return JsonbPGetDatum(object);
    return parse(conversion, JsonbToCString(nullptr, &object->root, 0));
}

} // namespace datahub::convert
