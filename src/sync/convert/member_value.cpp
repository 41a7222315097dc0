#include <algorithm>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/convert/digits.hpp"
#include "datahub_fdw/convert/reporter.hpp"
#include "datahub_fdw/convert/ticks.hpp"
#include "datahub_fdw/sync/convert/binary_values.hpp"
#include "datahub_fdw/sync/convert/member_value.hpp"
#include "datahub_fdw/sync/decode/json_parser.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "common/int.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
}

namespace datahub::sync {
namespace {

using client::Cell;
using convert::printable_text;
using Form = PlainValue::Form;
using Kind = MemberType::Kind;

// It is not on the stack, where an ereport would pass over its destructor.
JsonParser &parser()
{
    static JsonParser parser;
    return parser;
}

[[noreturn]] void fail_value(const char *what, std::string_view text)
{
    ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
            errmsg("invalid value for %s: \"%s\"", what, printable_text(text)));
}

[[noreturn]] void fail_time(std::string_view text)
{
    ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
            errmsg("date or time out of range: \"%s\"", printable_text(text)));
}

PlainValue string(std::string_view text)
{
    return {Form::String, text};
}

PlainValue as_written(const Cell &cell)
{
    if (cell.kind == client::CellKind::Boolean)
        return {Form::Boolean, cell.integer != 0 ? "true" : "false"};
    if (!cell.is_json)
        return string(cell.text());
    return {is_json_array(cell) || is_json_object(cell) ? Form::Json : Form::Number, cell.text()};
}

Cell part_named(std::span<const NamedCell> parts, std::string_view name)
{
    const auto found = std::ranges::find(parts, name, &NamedCell::name);
    return found != parts.end() && found->cell.kind == client::CellKind::Text ? found->cell
                                                                              : Cell::of_text("");
}

// Whether the text is digits, with at most a sign and a decimal point.
bool is_plain_number(std::string_view text)
{
    text.remove_prefix(text.starts_with('-'));
    return !text.empty() && convert::is_digit(text.front()) &&
           text.find_first_not_of("0123456789.") == std::string_view::npos &&
           text.find('.') == text.rfind('.');
}

// A tick is a second divided by 10 to the power of `scale`. The result is rounded.
int64 microseconds_of(std::string_view ticks, int32 scale)
{
    const std::optional<int64> whole = convert::parse_integer(ticks);
    int64 result = 0;
    if (whole && (scale == 3 || scale == 6)) {
        if (pg_mul_s64_overflow(*whole, scale == 3 ? 1000 : 1, &result))
            fail_time(ticks);
        return result;
    }
    const auto numeric = [](const char *text) {
        return DirectFunctionCall3(numeric_in, CStringGetDatum(text), ObjectIdGetDatum(InvalidOid),
                                   Int32GetDatum(-1));
    };
    const Datum product = DirectFunctionCall2(numeric_mul, numeric(convert::c_string(ticks)),
                                              numeric(psprintf("1e%d", 6 - scale)));
    return DatumGetInt64(DirectFunctionCall1(numeric_int8, product));
}

std::string_view timestamp_text(int64 microseconds, bool in_session_zone)
{
    Timestamp time = 0;
    pg_tm fields{};
    fsec_t fraction = 0;
    int zone = 0;
    if (pg_sub_s64_overflow(microseconds, convert::epoch_gap_microseconds, &time) ||
        !IS_VALID_TIMESTAMP(time) ||
        timestamp2tm(time, in_session_zone ? &zone : nullptr, &fields, &fraction, nullptr,
                     nullptr) != 0)
        fail_time(psprintf(INT64_FORMAT " microseconds since 1970", microseconds));
    char *text = static_cast<char *>(palloc(MAXDATELEN + 1));
    EncodeDateTime(&fields, fraction, in_session_zone, zone, nullptr, USE_ISO_DATES, text);
    return text;
}

PlainValue wall_clock(std::string_view ticks, int32 scale)
{
    // These are the values that PostgreSQL's JDBC driver gives to Debezium.
    if (ticks == "9223372036825200000")
        return string("infinity");
    if (ticks == "-9223372036832400000")
        return string("-infinity");
    return string(timestamp_text(microseconds_of(ticks, scale), false));
}

PlainValue duration(int64 microseconds)
{
    const uint64 size = microseconds < 0 ? -static_cast<uint64>(microseconds) : microseconds;
    const uint64 seconds = size / USECS_PER_SEC;
    std::string_view text = psprintf(
        "%s%02llu:%02d:%02d.%06d", microseconds < 0 ? "-" : "",
        static_cast<unsigned long long>(seconds / 3600), static_cast<int>(seconds / 60 % 60),
        static_cast<int>(seconds % 60), static_cast<int>(size % USECS_PER_SEC));
    text = text.substr(0, text.find_last_not_of('0') + 1);
    return string(text.substr(0, text.size() - text.ends_with('.')));
}

PlainValue date(std::string_view days)
{
    const std::optional<int64> count = convert::parse_integer(days);
    if (!count || *count < -UNIX_EPOCH_JDATE || *count >= DATE_END_JULIAN - UNIX_EPOCH_JDATE)
        fail_time(days);
    pg_tm fields{};
    j2date(static_cast<int>(*count + UNIX_EPOCH_JDATE), &fields.tm_year, &fields.tm_mon,
           &fields.tm_mday);
    char *text = static_cast<char *>(palloc(MAXDATELEN + 1));
    EncodeDateOnly(&fields, USE_ISO_DATES, text);
    return string(text);
}

PlainValue variable_decimal(const Cell &cell)
{
    const auto parts = parts_of(cell);
    const auto scale = client::parse_number<int32>(part_named(parts, "scale").text());
    if (!scale)
        fail_value("a decimal", cell.text());
    return {Form::Number, decimal_digits(decode_base64(part_named(parts, "value").text()), *scale)};
}

// `bytes` are big-endian, and begin with a zero.
PlainValue bits(std::string_view bytes, int32 length, const WantedType &wanted)
{
    if (wanted.category == TYPCATEGORY_BITSTRING || wanted.type == BYTEAOID) {
        const std::string_view all = bit_string(bytes, 8 * bytes.size());
        const size_t used = all.size() - std::min(all.find('1'), all.size());
        // A bit string of varying length has lost its leading zeros.
        constexpr int32 longest_fixed = 1 << 20;
        const size_t size =
            std::max<size_t>(used, length <= longest_fixed ? std::max(length, 0) : 0);
        if (wanted.type != BYTEAOID)
            return string(bit_string(bytes, size));
        return {Form::Bytes,
                bytes.substr(bytes.size() - std::min((size + 7) / 8, bytes.size() - 1))};
    }
    const std::string_view number = decimal_digits(bytes, 0);
    if (length == 1 && (number == "0" || number == "1"))
        return {Form::Boolean, number == "1" ? "true" : "false"};
    return {Form::Number, number};
}

// Java has no unsigned numbers, so the highest of 64 bits may come as a sign.
std::optional<uint64> parse_mask(std::string_view text)
{
    if (const auto signed_mask = client::parse_number<int64>(text))
        return *signed_mask;
    return client::parse_number<uint64>(text);
}

PlainValue bit_number(std::string_view text, int32 length, const WantedType &wanted)
{
    const std::optional<uint64> number = parse_mask(text);
    if (!number)
        fail_value("a BIT", text);
    char *bytes = static_cast<char *>(palloc0(9));
    for (int i = 0; i < 8; i++)
        bytes[8 - i] = static_cast<char>(*number >> 8 * i);
    return bits({bytes, 9}, length, wanted);
}

PlainValue packed_bits(std::string_view text, int32 length, const WantedType &wanted)
{
    const std::string_view little_endian = decode_base64(text);
    char *bytes = static_cast<char *>(palloc0(little_endian.size() + 1));
    std::ranges::reverse_copy(little_endian, bytes + 1);
    return bits({bytes, little_endian.size() + 1}, length, wanted);
}

// A full load gives labels, where the binary log gives numbers.
PlainValue enum_label(const MemberType &type, std::string_view text)
{
    const std::optional<size_t> index = client::parse_number<size_t>(text);
    if (index && *index <= type.labels.size())
        return string(*index == 0 ? std::string_view("") : type.labels[*index - 1]);
    if (index && std::ranges::find(type.labels, text) == type.labels.end())
        fail_value("the declared ENUM", text);
    return string(text);
}

PlainValue set_labels(const MemberType &type, std::string_view text)
{
    const std::optional<uint64> mask = parse_mask(text);
    if (!mask)
        return string(text);
    StringInfoData list;
    initStringInfo(&list);
    for (uint64 rest = *mask; rest != 0; rest &= rest - 1) {
        const size_t bit = std::countr_zero(rest);
        if (bit >= type.labels.size())
            fail_value("the declared SET", text);
        if (rest != *mask)
            appendStringInfoChar(&list, ',');
        appendBinaryStringInfo(&list, type.labels[bit].data(),
                               static_cast<int>(type.labels[bit].size()));
    }
    return string({list.data, static_cast<size_t>(list.len)});
}

// PostGIS reads hexadecimal digits with no prefix.
PlainValue geometry(std::string_view wkb, uint32 srid, const WantedType &wanted)
{
    const std::string_view bytes = with_srid(wkb, srid);
    const bool as_bytes =
        wanted.type == BYTEAOID || wanted.type == JSONBOID || wanted.type == JSONOID;
    return as_bytes ? PlainValue{Form::Bytes, bytes} : string(hex_digits(bytes));
}

PlainValue mysql_geometry(std::string_view bytes, const WantedType &wanted)
{
    uint32 srid = 0;
    const size_t size = std::min(sizeof srid, bytes.size());
    for (size_t i = 0; i < size; i++)
        srid |= uint32{static_cast<unsigned char>(bytes[i])} << 8 * i;
    return geometry(bytes.substr(size), srid, wanted);
}

PlainValue debezium_geometry(const Cell &cell, const WantedType &wanted)
{
    const auto parts = parts_of(cell);
    if (wanted.type == POINTOID)
        return string(psprintf("(%s,%s)", convert::c_string(part_named(parts, "x").text()),
                               convert::c_string(part_named(parts, "y").text())));
    return geometry(decode_base64(part_named(parts, "wkb").text()),
                    client::parse_number<uint32>(part_named(parts, "srid").text()).value_or(0),
                    wanted);
}

// A number that the message does not declare as a time, for a column of dates or times.
PlainValue number_as_time(const MemberType &type, std::string_view ticks,
                          const MemberOptions &options, const WantedType &wanted)
{
    const bool is_debezium = type.kind == Kind::Schemaless;
    // Debezium writes every DATE as days. As a time, such a number would be on the first day of
    // 1970.
    constexpr int64 days_until_10000 = 2'932'897;
    if (const auto days = convert::parse_integer(ticks); is_debezium && wanted.type == DATEOID &&
                                                         days > -days_until_10000 &&
                                                         days < days_until_10000)
        return date(ticks);
    if (wanted.type != TIMESTAMPOID && wanted.type != TIMESTAMPTZOID && wanted.type != DATEOID)
        ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
                errmsg("cannot tell the unit of the number %s for type %s", printable_text(ticks),
                       format_type_be(wanted.type)),
                errhint("Compute the column with a mapping, or make the producer send its types."));
    const std::optional<int64> whole = convert::parse_integer(ticks.substr(0, ticks.find('.')));
    convert::CellFormat format = options.values;
    if (!options.timestamp_unit) {
        const char *hint = convert::hint_for_unit(format, whole.value_or(INT64_MAX));
        ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
                errmsg("cannot tell the unit of the number %s for type %s", printable_text(ticks),
                       format_type_be(wanted.type)),
                errhint("%s", hint));
    }

    const int64 per_tick = microseconds_per(*options.timestamp_unit);
    const int32 scale = per_tick == 1 ? 6 : per_tick == 1000 ? 3 : 0;
    if (is_debezium && ticks.size() >= 19)
        return wall_clock(ticks, scale);
    const int64 microseconds = microseconds_of(ticks, scale);
    if (microseconds >= days_until_10000 * USECS_PER_DAY)
        ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
                errmsg("the number %s would be a time after the year 9999", printable_text(ticks)),
                errhint("Check datahub_timestamp_unit. If columns have different units, compute "
                        "them with a mapping."));
    // This only warns if the unit seems wrong.
    format.microseconds_per_tick = per_tick;
    if (whole)
        convert::read_ticks(format, *whole);
    return is_debezium ? wall_clock(ticks, scale) : PlainValue{Form::Instant, {}, microseconds};
}

// "1234" is both a number and base64, so only the user can say which it is.
PlainValue schemaless_decimal(std::string_view text, const MemberOptions &options,
                              const WantedType &wanted)
{
    const bool is_real = wanted.type == FLOAT4OID || wanted.type == FLOAT8OID;
    if (options.decimal_encoding == DecimalEncoding::Text ||
        (is_real && (text == "NaN" || text == "Infinity" || text == "-Infinity")))
        return {Form::Number, text};
    if (!options.decimal_encoding) {
        const auto hint = [&](const char *purpose, const char *value) {
            return convert::hint_to_set(options.values, purpose, "decimal_encoding", value);
        };
        const char *as_text = hint("If Debezium's decimal.handling.mode is string", "text");
        const char *as_bytes = hint("If that mode is precise", "base64");
        ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
                errmsg("cannot tell how the decimal \"%s\" is encoded", printable_text(text)),
                errdetail("The message has no schema."), errhint("%s\n%s", as_text, as_bytes));
    }
    if (is_real || (wanted.type == NUMERICOID && wanted.typmod < VARHDRSZ))
        ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
                errmsg("cannot tell the scale of the decimal \"%s\"", printable_text(text)),
                errdetail("The message has no schema, and type %s has no scale.",
                          format_type_be(wanted.type)),
                errhint("Declare the column as numeric with the precision and scale of the "
                        "source's column."));
    // The typmod's lowest 11 bits are the scale, with a sign.
    const int32 scale =
        wanted.type == NUMERICOID ? (((wanted.typmod - VARHDRSZ) & 0x7FF) ^ 0x400) - 0x400 : 0;
    return {Form::Number, decimal_digits(decode_base64(text), scale)};
}

// For the values that need no decoding by their type, but may for the wanted one.
PlainValue fit(const MemberType &type, const PlainValue &value, const Cell &cell,
               const MemberOptions &options, const WantedType &wanted)
{
    const bool wants_time =
        wanted.category == TYPCATEGORY_DATETIME || wanted.category == TYPCATEGORY_TIMESPAN;
    if (value.form == Form::Number && wants_time)
        return number_as_time(type, value.text, options, wanted);
    if (type.kind != Kind::Undeclared && type.kind != Kind::Schemaless)
        return value;

    // A UUID as text never ends in base64's padding.
    const bool wants_bytes =
        wanted.type == BYTEAOID || (wanted.type == UUIDOID && value.text.ends_with("=="));
    if (value.form == Form::String && wants_bytes && type.binary != MemberType::Binary::Unknown)
        return {Form::Bytes, decode_bytes(value.text, type.binary, options)};
    // GoldenGate writes 1994-09-30:15:33:00.
    if (value.form == Form::String && wants_time && value.text.size() > 10 &&
        value.text[10] == ':' && value.text[4] == '-') {
        char *text = static_cast<char *>(palloc(value.text.size()));
        std::ranges::copy(value.text, text);
        text[10] = ' ';
        return string({text, value.text.size()});
    }
    if (type.kind != Kind::Schemaless)
        return value;
    if (wanted.category == TYPCATEGORY_NUMERIC && value.form == Form::String)
        return schemaless_decimal(value.text, options, wanted);
    if (wanted.category == TYPCATEGORY_NUMERIC && is_json_object(cell))
        return variable_decimal(cell);
    if ((wanted.type == BYTEAOID || wanted.type == POINTOID) && is_json_object(cell))
        return debezium_geometry(cell, wanted);
    return value;
}

// For a number whose type is one of the kinds that count time.
PlainValue counted_time(const MemberType &type, std::string_view count)
{
    switch (type.kind) {
    case Kind::Days:
        return date(count);
    case Kind::TimestampTicks:
        return wall_clock(count, type.scale);
    case Kind::IntervalTicks:
        return duration(microseconds_of(count, type.scale));
    default:
        return {Form::Instant, {}, microseconds_of(count, type.scale)};
    }
}

} // namespace

WantedType WantedType::of(Oid type, int32 typmod)
{
    const Oid base = getBaseTypeAndTypmod(type, &typmod);
    return {base, typmod, TypeCategory(base)};
}

PlainValue decode_value(const MemberType &type, const Cell &cell, const MemberOptions &options,
                        const WantedType &wanted)
{
    Assert(!cell.is_null());
    PlainValue value = as_written(cell);
    const std::string_view text = value.text;
    const bool is_string = value.form == Form::String;
    if (value.form == Form::Boolean)
        return value;

    switch (type.kind) {
    case Kind::Boolean:
        return text == "0" || text == "1"
                   ? PlainValue{Form::Boolean, text == "1" ? "true" : "false"}
                   : PlainValue{Form::Boolean, text};
    case Kind::Integer:
    case Kind::Decimal:
    case Kind::Real:
        value.form = is_string ? Form::Number : value.form;
        break;
    case Kind::Json:
        return {Form::Json, text};
    case Kind::Bytes:
        if (!is_string)
            fail_value("a binary type", text);
        return {Form::Bytes, decode_bytes(text, type.binary, options)};
    case Kind::Bit:
        return bit_number(text, type.scale, wanted);
    case Kind::PackedBits:
        return packed_bits(text, type.scale, wanted);
    case Kind::EnumIndex:
        return enum_label(type, text);
    case Kind::SetMask:
        return set_labels(type, text);
    case Kind::MysqlGeometry:
        return mysql_geometry(decode_bytes(text, type.binary, options), wanted);
    case Kind::Geometry:
        return debezium_geometry(cell, wanted);
    case Kind::Instant:
    case Kind::InstantTicks:
    case Kind::TimestampTicks:
    case Kind::IntervalTicks:
    case Kind::Days:
        if (value.form != Form::Number && !is_plain_number(text))
            return value;
        return wanted.category == TYPCATEGORY_NUMERIC ? PlainValue{Form::Number, text}
                                                      : counted_time(type, text);
    case Kind::IsoDate:
    case Kind::IsoTime:
    case Kind::IsoTimestamp:
        value.text.remove_suffix(text.ends_with('Z'));
        break;
    case Kind::ScaledDecimal:
        if (is_string)
            value = {Form::Number, decimal_digits(decode_base64(text), type.scale)};
        break;
    case Kind::VariableDecimal:
        value = is_json_object(cell) ? variable_decimal(cell) : PlainValue{Form::Number, text};
        break;
    default:
        break;
    }
    return fit(type, value, cell, options, wanted);
}

std::string_view text_of(const PlainValue &value)
{
    if (value.form == Form::Instant)
        return timestamp_text(value.microseconds, true);
    return value.form == Form::Bytes ? hex_digits(value.text, "\\x") : value.text;
}

std::span<const NamedCell> parts_of(const Cell &cell)
{
    if (!cell.is_json)
        return {};
    // The text is part of a message that was parsed, so it is valid.
    const JsonValue &whole = parser().parse(cell.text());
    auto *parts = static_cast<NamedCell *>(palloc(whole.size() * sizeof(NamedCell)));
    const auto keep = [](std::string_view text) {
        char *copy = static_cast<char *>(palloc(text.size()));
        return std::string_view(copy, text.copy(copy, text.size()));
    };
    NamedCell *next = parts;
    for (const JsonValue &part : whole)
        new (next++) NamedCell{whole.is_object() ? keep(part.name()) : "",
                               part.had_escapes() ? Cell::of_text(keep(part.text())) : part.cell()};
    return {parts, next};
}

bool is_valid_json(std::string_view text)
{
    try {
        parser().parse(text);
        return true;
    } catch (const DecodeError &) {
        return false;
    }
}

} // namespace datahub::sync
