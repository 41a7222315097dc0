#include "datahub_fdw/value/cell_writer.hpp"
#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/value/text.hpp"
#include "datahub_fdw/value/ticks.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "common/int.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"
}

namespace datahub::value {
namespace {

using client::FieldType;

std::string_view digits(int64 value)
{
    char *buffer = static_cast<char *>(palloc(MAXINT8LEN + 1));
    return {buffer, static_cast<size_t>(pg_lltoa(value, buffer))};
}

template <class Integer>
int64 within(int64 value, const char *type)
{
    if (!std::in_range<Integer>(value))
        ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
                errmsg("value \"" INT64_FORMAT "\" is out of range for type %s", value, type));
    return value;
}

std::string_view decimal_text(Datum number)
{
    if (numeric_is_nan(DatumGetNumeric(number)) || numeric_is_inf(DatumGetNumeric(number)))
        ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
                errmsg("a DECIMAL cannot be NaN or infinite"));
    return DatumGetCString(DirectFunctionCall1(numeric_out, number));
}

// The decimal digits of the number that the bits spell.
const char *bits_as_number(std::string_view bits, bool is_signed)
{
    const size_t first = std::min(bits.find('1'), bits.size());
    if (bits.size() - first > 64)
        ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
                errmsg("a bit string of more than 64 bits cannot be published as a number"));
    uint64 value = 0;
    for (const char bit : bits)
        value = value << 1 | (bit == '1' ? 1 : 0);
    return is_signed && bits.size() == 64 ? psprintf(INT64_FORMAT, static_cast<int64>(value))
                                          : psprintf(UINT64_FORMAT, value);
}

// An attribute is a string, so any other JSON value travels as its text.
std::string_view attribute_text(JsonbValue &value)
{
    if (value.type == jbvString)
        return utf8_text({value.val.string.val, static_cast<size_t>(value.val.string.len)});
    return utf8_text(JsonbToCString(nullptr, &JsonbValueToJsonb(&value)->root, 0));
}

} // namespace

CellWriter::CellWriter(const WireType &to, const ValueOptions &options, Oid type)
    : field_(to.field.value()), microseconds_per_tick_(microseconds_per_tick(to.scale)),
      is_payload_(to.binary == BinaryEncoding::Raw), binary_encoding_(options.binary_encoding),
      type_(pg::call([&] { return getBaseType(type); }))
{
    pg::call([&] {
        Oid function = InvalidOid;
        bool varlena = false;
        getTypeOutputInfo(type_, &function, &varlena);
        fmgr_info(function, &output_);
    });
}

std::string_view CellWriter::text(Datum value)
{
    switch (type_) {
    case TEXTOID:
    case VARCHAROID:
    case JSONOID:
        return bytes_of(value);
    case BOOLOID:
        return DatumGetBool(value) ? "true" : "false";
    default:
        return OutputFunctionCall(&output_, value);
    }
}

Datum CellWriter::parse(PGFunction input, Datum value)
{
    const char *spelt =
        type_ != BOOLOID ? c_string(text(value)) : (DatumGetBool(value) ? "1" : "0");
    if (type_ == BITOID || type_ == VARBITOID)
        spelt = bits_as_number(spelt, field_ == FieldType::BigInt);
    return parse_with(input, spelt);
}

int64 CellWriter::ticks(Datum timestamptz) const
{
    const TimestampTz time = DatumGetTimestampTz(timestamptz);
    int64 result = 0;
    if (TIMESTAMP_NOT_FINITE(time) ||
        pg_add_s64_overflow(floor_divide(time, microseconds_per_tick_),
                            epoch_gap_microseconds / microseconds_per_tick_, &result))
        ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
                errmsg("timestamp out of range: \"%s\"", timestamptz_to_str(time)),
                errdetail("DataHub holds a time as a 64-bit count from 1970."));
    return result;
}

int64 CellWriter::integer(Datum value)
{
    switch (type_) {
    case INT2OID:
        return DatumGetInt16(value);
    case INT4OID:
        return DatumGetInt32(value);
    case INT8OID:
        return DatumGetInt64(value);
    case FLOAT4OID:
        return DatumGetInt64(DirectFunctionCall1(ftoi8, value));
    case FLOAT8OID:
        return DatumGetInt64(DirectFunctionCall1(dtoi8, value));
    case NUMERICOID:
        return DatumGetInt64(DirectFunctionCall1(numeric_int8, value));
    case TIMESTAMPTZOID:
        return ticks(value);
    case TIMESTAMPOID:
        return ticks(DirectFunctionCall1(timestamp_timestamptz, value));
    case DATEOID:
        return ticks(DirectFunctionCall1(date_timestamptz, value));
    default:
        return DatumGetInt64(parse(int8in, value));
    }
}

std::string_view CellWriter::cell(Datum value)
{
    const char *const type = client::type_name(field_);
    switch (field_) {
    case FieldType::TinyInt:
        return digits(within<int8>(integer(value), type));
    case FieldType::SmallInt:
        return digits(within<int16>(integer(value), type));
    case FieldType::Integer:
        return digits(within<int32>(integer(value), type));
    case FieldType::BigInt:
    case FieldType::Timestamp:
        return digits(integer(value));
    case FieldType::Float:
        return real_as_text(DatumGetFloat4(type_ == FLOAT4OID ? value : parse(float4in, value)));
    case FieldType::Double:
        return real_as_text(DatumGetFloat8(type_ == FLOAT8OID ? value : parse(float8in, value)));
    case FieldType::Decimal:
        return decimal_text(type_ == NUMERICOID ? value : parse(numeric_in, value));
    case FieldType::Boolean:
        return DatumGetBool(parse(boolin, value)) ? "true" : "false";
    case FieldType::Json:
        if (type_ != JSONOID && type_ != JSONBOID)
            parse(json_in, value);
        break;
    case FieldType::String:
        if (type_ == BYTEAOID && !is_payload_ && binary_encoding_)
            return encode_bytes(bytes_of(value), *binary_encoding_);
        break;
    }
    return is_payload_ && type_ == BYTEAOID ? bytes_of(value) : utf8_text(text(value));
}

int CellWriter::shard(Datum value)
{
    return static_cast<int>(within<int32>(integer(value), "integer"));
}

std::span<const client::Attribute> CellWriter::attributes(Datum value)
{
    Jsonb *object = DatumGetJsonbP(type_ == JSONBOID ? value : parse(jsonb_in, value));
    if (!JB_ROOT_IS_OBJECT(object))
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("attributes must be a JSON object"),
                errhint("For example: '{\"source\": \"web\"}'."));

    auto *attributes =
        static_cast<client::Attribute *>(palloc(JB_ROOT_COUNT(object) * sizeof(client::Attribute)));
    size_t count = 0;
    JsonbIterator *iterator = JsonbIteratorInit(&object->root);
    JsonbValue item;
    JsonbIteratorNext(&iterator, &item, true);
    while (JsonbIteratorNext(&iterator, &item, true) == WJB_KEY) {
        const std::string_view key = attribute_text(item);
        JsonbIteratorNext(&iterator, &item, true);
        if (item.type != jbvNull)
            attributes[count++] = {key, attribute_text(item)};
    }
    return {attributes, count};
}

// The variables are set directly, as doing it through the settings would cost more than a row.
PortableOutput::PortableOutput()
    : date_style_(std::exchange(DateStyle, USE_ISO_DATES)),
      interval_style_(std::exchange(IntervalStyle, INTSTYLE_POSTGRES)),
      float_digits_(std::exchange(extra_float_digits, 1))
{
}

PortableOutput::~PortableOutput()
{
    DateStyle = date_style_;
    IntervalStyle = interval_style_;
    extra_float_digits = float_digits_;
}

} // namespace datahub::value
