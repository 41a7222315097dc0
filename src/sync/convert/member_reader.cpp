// A value is first decoded to what PostgreSQL's input functions read. It then takes the same
// conversion as a topic's field, so that the rules and options for values are the same for both.
#include "datahub_fdw/sync/convert/member_reader.hpp"
#include "datahub_fdw/convert/digits.hpp"
#include "datahub_fdw/convert/key_check.hpp"
#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/sync/convert/binary_values.hpp"
#include "datahub_fdw/sync/convert/member_value.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
}

namespace datahub::sync {

using client::Cell;
using client::FieldType;
using convert::Conversion;
using Form = PlainValue::Form;
using Kind = MemberType::Kind;

struct MemberReader::State {
    const MemberType &member_type;
    MemberOptions options;
    WantedType wanted;
    WantedType element; // if the wanted type is an array
    // One for each form of value. Only the first is never null.
    Conversion *from_string, *from_number, *from_boolean, *from_instant, *from_bytes;
};

namespace {

constexpr WantedType wanted_json{JSONBOID, -1, TYPCATEGORY_USER};

bool is_integer_type(Oid type)
{
    return type == INT2OID || type == INT4OID || type == INT8OID;
}

void append(StringInfo output, std::string_view text)
{
    appendBinaryStringInfo(output, text.empty() ? "" : text.data(), static_cast<int>(text.size()));
}

std::string_view view_of(const StringInfoData &text)
{
    return {text.data, static_cast<size_t>(text.len)};
}

// For JSON, and for an element of an array literal, in which control characters need no escape.
void append_quoted(StringInfo output, std::string_view text, bool for_json)
{
    appendStringInfoChar(output, '"');
    for (const char character : text) {
        if (for_json && static_cast<unsigned char>(character) < ' ') {
            appendStringInfo(output, "\\u%04x", character);
            continue;
        }
        if (character == '"' || character == '\\')
            appendStringInfoCharMacro(output, '\\');
        appendStringInfoCharMacro(output, character);
    }
    appendStringInfoChar(output, '"');
}

// Calls `append_element` for the cells inside `depth` levels of arrays.
template <class AppendElement>
void append_nested(StringInfo output, const Cell &cell, int depth, const char (&brackets)[3],
                   const AppendElement &append_element)
{
    CHECK_FOR_INTERRUPTS();
    if (cell.is_null())
        return append(output, "null");
    if (depth == 0 || !is_json_array(cell))
        return append_element(cell);
    appendStringInfoChar(output, brackets[0]);
    const char *separator = "";
    for (const NamedCell &element : parts_of(cell)) {
        append(output, std::exchange(separator, ","));
        append_nested(output, element.cell, depth - 1, brackets, append_element);
    }
    appendStringInfoChar(output, brackets[1]);
}

// What is not valid as the JSON that its type promises, such as NaN, becomes a string.
void append_json(StringInfo output, const MemberType &type, const Cell &whole,
                 const MemberOptions &options)
{
    append_nested(output, whole, type.dimensions, "[]", [&](const Cell &cell) {
        const PlainValue value = decode_value(type, cell, options, wanted_json);
        std::string_view text = text_of(value);
        const bool is_bare =
            value.form == Form::Number || value.form == Form::Boolean || value.form == Form::Json;
        while (value.form == Form::Number && text.size() > 1 && text[0] == '0' &&
               convert::is_digit(text[1]))
            text.remove_prefix(1); // ZEROFILL
        if (is_bare && ((cell.is_json && text.data() == cell.data) || is_valid_json(text)))
            append(output, text);
        else
            append_quoted(output, text, true);
    });
}

std::string_view json_text(const MemberReader::State &state, const Cell &cell)
{
    // These kinds have JSON inside a string. Where a format nests it, a string is just a string.
    const MemberType &type = state.member_type;
    if (cell.kind == client::CellKind::Text && type.dimensions == 0 &&
        (type.kind == Kind::Json || type.kind == Kind::Text || type.kind == Kind::Schemaless))
        return cell.text();
    StringInfoData json;
    initStringInfo(&json);
    append_json(&json, type, cell, state.options);
    return view_of(json);
}

std::string_view array_literal(const MemberReader::State &state, const Cell &array)
{
    constexpr int most_dimensions = 6;
    const bool of_json = state.element.type == JSONBOID || state.element.type == JSONOID;
    StringInfoData literal;
    initStringInfo(&literal);
    append_nested(&literal, array, of_json ? 1 : most_dimensions, "{}", [&](const Cell &cell) {
        append_quoted(
            &literal,
            of_json && state.member_type.dimensions == 0
                ? json_text(state, cell)
                : text_of(decode_value(state.member_type, cell, state.options, state.element)),
            false);
    });
    return view_of(literal);
}

// Drops a fraction of zeros. Any other stays, for the integer's input function to refuse.
std::string_view without_zero_fraction(std::string_view number)
{
    if (number.find_first_of(".eE") == std::string_view::npos || !convert::is_plain_ascii(number))
        return number;
    const Datum value = DirectFunctionCall3(numeric_in, CStringGetDatum(convert::c_string(number)),
                                            ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
    return DatumGetCString(
        DirectFunctionCall1(numeric_out, DirectFunctionCall1(numeric_trim_scale, value)));
}

struct Input {
    Conversion *conversion;
    Cell cell;
};

Input input_for(const MemberReader::State &state, const PlainValue &value)
{
    const WantedType &wanted = state.wanted;
    const auto from = [&](Conversion *conversion, std::string_view text) {
        return Input{conversion != nullptr ? conversion : state.from_string, Cell::of_text(text)};
    };
    if (wanted.type == BYTEAOID && value.form != Form::Bytes && value.form != Form::String)
        ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
                errmsg("only a string or a binary value can be read as type bytea"));

    switch (value.form) {
    case Form::Number:
        return from(state.from_number,
                    is_integer_type(wanted.type) ? without_zero_fraction(value.text) : value.text);
    case Form::Boolean:
        if ((wanted.category == TYPCATEGORY_NUMERIC || wanted.category == TYPCATEGORY_BITSTRING) &&
            (value.text == "true" || value.text == "false"))
            return from(nullptr, value.text == "true" ? "1" : "0");
        return from(state.from_boolean, value.text);
    case Form::Instant:
        if (state.from_instant != nullptr)
            return {state.from_instant, Cell::of_integer(value.microseconds)};
        return from(nullptr, text_of(value));
    case Form::Bytes:
        if (wanted.category == TYPCATEGORY_BITSTRING)
            return from(nullptr, hex_digits(value.text, "x"));
        if (wanted.type == UUIDOID && value.text.size() == 16)
            return from(nullptr, hex_digits(value.text));
        return from(state.from_bytes, value.text);
    default:
        return from(nullptr, value.text);
    }
}

Input input_for(const MemberReader::State &state, const Cell &cell)
{
    const WantedType &wanted = state.wanted;
    if (cell.is_null())
        return {state.from_string, cell};
    if (is_json_array(cell) && state.element.type != InvalidOid)
        return {state.from_string, Cell::of_text(array_literal(state, cell))};
    if (wanted.type == JSONBOID || wanted.type == JSONOID || state.member_type.dimensions > 0)
        return {state.from_string, Cell::of_text(json_text(state, cell))};
    return input_for(state, decode_value(state.member_type, cell, state.options, wanted));
}

Conversion *make_conversion(const MemberOptions &options, FieldType from, Oid type, int32 typmod,
                            bool raw_bytes = false)
{
    convert::CellFormat format = options.values;
    format.type = from;
    format.microseconds_per_tick = 1;
    format.unit_is_certain = true;
    format.raw_bytes = raw_bytes;
    if (raw_bytes)
        format.options.binary_encoding = BinaryEncoding::Raw;
    return convert::make_conversion(format, type, typmod);
}

Oid type_of_first_value(const Cell &cell)
{
    if (cell.kind == client::CellKind::Boolean)
        return BOOLOID;
    if (!cell.is_json)
        return TEXTOID;
    return is_json_array(cell) || is_json_object(cell) ? JSONBOID : NUMERICOID;
}

} // namespace

MemberReader::MemberReader(const Member &member, const MemberOptions &options, Oid type,
                           int32 typmod)
{
    pg::call([&] {
        const WantedType wanted = WantedType::of(type, typmod);
        const Oid element = get_element_type(wanted.type);
        const auto from = [&](FieldType field, bool is_needed = true, bool raw_bytes = false) {
            return is_needed ? make_conversion(options, field, type, typmod, raw_bytes) : nullptr;
        };
        const bool takes_integers =
            is_integer_type(wanted.type) || wanted.category == TYPCATEGORY_BITSTRING;
        state_ = new (palloc(sizeof(State))) State{
            .member_type = member.type,
            .options = options,
            .wanted = wanted,
            .element =
                element != InvalidOid ? WantedType::of(element, wanted.typmod) : WantedType{},
            .from_string = from(FieldType::String),
            .from_number = from(takes_integers ? FieldType::Integer : FieldType::Decimal,
                                wanted.category != TYPCATEGORY_STRING),
            .from_boolean = from(FieldType::Boolean, wanted.type == BOOLOID),
            .from_instant = from(FieldType::Timestamp, wanted.category == TYPCATEGORY_DATETIME),
            .from_bytes = from(FieldType::String, wanted.type == BYTEAOID, true)};
    });
}

void MemberReader::watch_as_key() const
{
    pg::call([&] {
        for (Conversion *each : {state_->from_string, state_->from_number, state_->from_instant})
            if (each != nullptr)
                convert::watch_as_key(*each);
    });
}

Datum MemberReader::read(const Cell &cell, bool *isnull) const
{
    const Input input = input_for(*state_, cell);
    return input.conversion->read(input.cell, isnull);
}

Oid column_type_for(const Member &member, const Cell &first_value)
{
    if (member.type.dimensions > 0)
        return JSONBOID;
    switch (member.type.kind) {
    case Kind::Undeclared:
    case Kind::Schemaless:
        return type_of_first_value(first_value);
    case Kind::Boolean:
        return BOOLOID;
    case Kind::Integer:
        return INT8OID;
    case Kind::Decimal:
    case Kind::ScaledDecimal:
    case Kind::VariableDecimal:
        return NUMERICOID;
    case Kind::Real:
        return FLOAT8OID;
    case Kind::Text:
    case Kind::EnumIndex:
    case Kind::SetMask:
        return TEXTOID;
    case Kind::Json:
        return JSONBOID;
    case Kind::Date:
    case Kind::Days:
    case Kind::IsoDate:
        return DATEOID;
    case Kind::Timestamp:
    case Kind::TimestampTicks:
    case Kind::IsoTimestamp:
        return TIMESTAMPOID;
    case Kind::TimestampTz:
    case Kind::Instant:
    case Kind::InstantTicks:
        return TIMESTAMPTZOID;
    case Kind::Interval:
    case Kind::IntervalTicks:
    case Kind::IsoTime:
        return INTERVALOID;
    case Kind::Bytes:
    case Kind::MysqlGeometry:
    case Kind::Geometry:
        return BYTEAOID;
    case Kind::Bit:
    case Kind::PackedBits:
        return member.type.scale == 1 ? BOOLOID : member.type.scale < 64 ? INT8OID : NUMERICOID;
    }
    pg_unreachable();
}

Datum image_as_jsonb(const SourceTable &table, Image image, const MemberOptions &options)
{
    Assert(table.has_members);
    StringInfoData json;
    initStringInfo(&json);
    append(&json, "{");
    for (size_t i = 0; i < image.cells().size(); i++) {
        const Cell &cell = image.cells()[i];
        if (is_unchanged(cell))
            continue;
        const Member &member = table.members[image.member_at(i)];
        append(&json, json.len > 1 ? "," : "");
        append_quoted(&json, member.name, true);
        append(&json, ":");
        append_json(&json, member.type, cell, options);
    }
    append(&json, "}");
    bool isnull = false;
    return make_conversion(options, FieldType::String, JSONBOID, -1)
        ->read(Cell::of_text(view_of(json)), &isnull);
}

} // namespace datahub::sync
