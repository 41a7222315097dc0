// A key is converted a second time, to a type that holds it exactly, and the two are compared.
#include "datahub_fdw/convert/key_check.hpp"
#include "datahub_fdw/convert/digits.hpp"
#include "datahub_fdw/convert/reporter.hpp"
#include "datahub_fdw/pg/compat.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
}

namespace datahub::convert {
namespace {

using client::Cell;
using client::CellKind;
using client::FieldType;

struct Value {
    Oid type; // never a domain
    Datum datum;
};

bool is_integer(Oid type)
{
    return type == INT2OID || type == INT4OID || type == INT8OID;
}

bool is_number(Oid type)
{
    return is_integer(type) || type == NUMERICOID || type == FLOAT4OID || type == FLOAT8OID;
}

bool is_time(Oid type)
{
    return type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

bool is_text(Oid type)
{
    return type == TEXTOID || type == VARCHAROID || type == BPCHAROID;
}

const char *as_text(Value value)
{
    if (value.type == FLOAT4OID)
        return real_as_text(DatumGetFloat4(value.datum)).data();
    if (value.type == FLOAT8OID)
        return real_as_text(DatumGetFloat8(value.datum)).data();
    Oid output = InvalidOid;
    bool is_varlena = false;
    getTypeOutputInfo(value.type, &output, &is_varlena);
    return OidOutputFunctionCall(output, value.datum);
}

// A float counts as the number that it prints as, so 0.1 is still 0.1 in one.
Datum as_numeric(Value value)
{
    switch (value.type) {
    case NUMERICOID:
        return value.datum;
    case INT2OID:
        return DirectFunctionCall1(int2_numeric, value.datum);
    case INT4OID:
        return DirectFunctionCall1(int4_numeric, value.datum);
    case INT8OID:
        return DirectFunctionCall1(int8_numeric, value.datum);
    default:
        return DirectFunctionCall3(numeric_in, CStringGetDatum(as_text(value)),
                                   ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
    }
}

// Zero if they are the same instant.
int compare_times(Value a, Value b)
{
    if (a.type > b.type)
        return -compare_times(b, a);
    static_assert(DATEOID < TIMESTAMPOID && TIMESTAMPOID < TIMESTAMPTZOID);
    PGFunction compare = a.type == DATEOID ? date_cmp : timestamp_cmp;
    if (a.type == DATEOID && b.type != DATEOID)
        compare = b.type == TIMESTAMPOID ? date_cmp_timestamp : date_cmp_timestamptz;
    else if (a.type != b.type)
        compare = timestamp_cmp_timestamptz;
    return DatumGetInt32(DirectFunctionCall2(compare, a.datum, b.datum));
}

// Trailing spaces mean nothing in a char(n).
std::string_view significant_text(Value value)
{
    const std::string_view all = TextDatumGetCString(value.datum);
    return value.type == BPCHAROID ? all.substr(0, all.find_last_not_of(' ') + 1) : all;
}

// Values of unlike kinds, such as a number and its text, are not compared.
bool differ(Value a, Value b)
{
    if (is_number(a.type) && is_number(b.type))
        return !DatumGetBool(DirectFunctionCall2(numeric_eq, as_numeric(a), as_numeric(b)));
    if (is_time(a.type) && is_time(b.type))
        return compare_times(a, b) != 0;
    if (is_text(a.type) && is_text(b.type))
        return significant_text(a) != significant_text(b);
    if (a.type == b.type && (a.type == TIMEOID || a.type == TIMETZOID || a.type == INTERVALOID))
        return std::string_view(as_text(a)) != as_text(b);
    return false;
}

void warn_of_change(const char *before, Value after)
{
    warn(Doubt::ChangedKey,
         psprintf("the key \"%s\" became \"%s\", so different rows may be merged", before,
                  as_text(after)),
         "", "Give the column a type that holds the key exactly, then load the table again.");
}

// To a source whose key is text, 007 and 7 are two rows.
bool is_padded_number(std::string_view text)
{
    text.remove_prefix(text.starts_with('-'));
    return text.size() > 1 && (text.front() == '+' || text.front() == ' ' || text.back() == ' ' ||
                               (text.front() == '0' && is_digit(text[1])));
}

bool loses_bytes(const Conversion &conversion, const Cell &cell)
{
    if (!conversion.from.options.strips_invalid_text() || cell.kind != CellKind::Text ||
        conversion.type == BYTEAOID)
        return false;
    return !is_valid_text(cell.text());
}

Datum convert_key(Conversion &conversion, const Cell &cell)
{
    const Value result{conversion.type, conversion.unwatched(conversion, cell)};
    if (conversion.gave_null)
        return result.datum;

    const bool is_string = conversion.from.type == FieldType::String && cell.kind == CellKind::Text;
    if (loses_bytes(conversion, cell) ||
        (is_string && is_number(result.type) && is_padded_number(cell.text()))) {
        if (should_warn(Doubt::ChangedKey))
            warn_of_change(printable_text(cell.text()), result);
    } else if (conversion.exact != nullptr && should_warn(Doubt::ChangedKey)) {
        const Value exact{conversion.exact->type,
                          conversion.exact->convert(*conversion.exact, cell)};
        if (differ(exact, result))
            warn_of_change(as_text(exact), result);
    }
    return result.datum;
}

// The type that holds whatever the conversion could lose, or InvalidOid if it loses nothing.
Oid exact_type(const Conversion &conversion)
{
    const FieldType from = conversion.from.type;
    const Oid type = conversion.type;
    const bool is_limited = conversion.typmod >= 0;
    if (is_integer(type)) {
        const bool has_fraction =
            from == FieldType::Float || from == FieldType::Double || from == FieldType::Decimal;
        return has_fraction ? NUMERICOID : InvalidOid;
    }
    if (type == FLOAT4OID)
        return from == FieldType::Float ? InvalidOid : NUMERICOID;
    if (type == FLOAT8OID)
        return from == FieldType::Float || from == FieldType::Double ? InvalidOid : NUMERICOID;
    if (is_time(type) && type != TIMESTAMPTZOID && from != FieldType::String)
        return TIMESTAMPTZOID;
    if (type == DATEOID)
        return TIMESTAMPOID;
    if (type == VARCHAROID)
        return is_limited ? TEXTOID : InvalidOid;
    const bool typmod_rounds = type == NUMERICOID || is_time(type) || type == TIMEOID ||
                               type == TIMETZOID || type == INTERVALOID;
    return is_limited && typmod_rounds ? type : InvalidOid;
}

} // namespace

void watch_as_key(Conversion &conversion)
{
    if (conversion.unwatched != nullptr)
        return;
    if (const Oid type = exact_type(conversion); type != InvalidOid) {
        MemoryContext caller = MemoryContextSwitchTo(conversion.memory);
        conversion.exact = make_conversion(conversion.from, type, -1);
        MemoryContextSwitchTo(caller);
    }
    if (conversion.exact != nullptr || conversion.from.options.strips_invalid_text() ||
        (conversion.from.type == FieldType::String && is_number(conversion.type)))
        conversion.unwatched = std::exchange(conversion.convert, convert_key);
}

void check_key_cast(Oid from_type, Datum from, Oid to_type, Datum to)
{
    const Value before{getBaseType(from_type), from};
    const Value after{getBaseType(to_type), to};
    if (should_warn(Doubt::ChangedKey) && differ(before, after))
        warn_of_change(as_text(before), after);
}

} // namespace datahub::convert
