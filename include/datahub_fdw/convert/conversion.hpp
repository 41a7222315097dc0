// From a cell to a Datum. Written in PostgreSQL's style: call these inside pg::call.
#pragma once

#include <span>
#include <string_view>

#include "datahub_fdw/convert/cell_text.hpp"

namespace datahub::convert {

// DataHub counts time from 1970, PostgreSQL from 2000.
constexpr int64 epoch_gap_microseconds = int64{946'684'800} * 1'000'000;

// Rounds down, also below zero.
constexpr int64 floor_divide(int64 dividend, int64 divisor)
{
    return dividend / divisor - (dividend % divisor < 0 ? 1 : 0);
}

// How the cells of one field become values of one type.
struct Conversion {
    using Function = Datum (*)(Conversion &, const client::Cell &);

    // Gives the value of any cell, NULL too, and checks a domain's constraints.
    Datum read(const client::Cell &cell, bool *isnull);

    Function convert; // for read(); never given a Null cell
    bool gave_null;   // `convert` sets it if the cell stands for NULL, as a zero date can
    CellFormat from;
    Oid type; // never a domain
    int32 typmod;
    FmgrInfo input;
    Oid input_parameter;
    Oid domain; // over `type`, or InvalidOid
    void *domain_cache;
    MemoryContext memory;
    // For watch_as_key.
    Function unwatched;
    Conversion *exact;
};

// Allocates in CurrentMemoryContext. Returns null if the field cannot be read as the type.
Conversion *make_conversion(const CellFormat &from, Oid type, int32 typmod);

void check_domain(Conversion &conversion, Datum value, bool isnull);

inline Datum Conversion::read(const client::Cell &cell, bool *isnull)
{
    const Datum value = cell.is_null() ? 0 : convert(*this, cell);
    *isnull = cell.is_null() || std::exchange(gave_null, false);
    if (domain != InvalidOid)
        check_domain(*this, value, *isnull);
    return value;
}

Datum convert_attributes(Conversion &conversion, std::span<const client::Attribute> attributes);

// A timestamptz from ticks since 1970.
Datum timestamptz_from_ticks(int64 ticks, int64 microseconds_per_tick);

// What numeric_in would give, for a plain decimal that fits the typmod. For any other text it gives
// 0, and the caller asks numeric_in, for the value or the error.
Datum numeric_from_decimal(std::string_view text, int32 typmod);

} // namespace datahub::convert
