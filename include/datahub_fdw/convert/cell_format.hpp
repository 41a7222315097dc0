// What a conversion must know about its cells.
#pragma once

#include "datahub_fdw/client/page.hpp"
#include "datahub_fdw/pg/postgres.hpp"
#include "datahub_fdw/source/value_options.hpp"

extern "C" {
#include "access/attnum.h"
}

namespace datahub::convert {

// Describes the cells of one field.
struct CellFormat {
    client::FieldType type;
    int64 microseconds_per_tick = 1; // for an integer that is read as a time
    ValueOptions options{};
    bool raw_bytes = false; // a BLOB's payload: a STRING, except that bytea takes it as it is
    // For hints: the foreign table and its column, if the cells have one.
    Oid table = InvalidOid;
    AttrNumber column = InvalidAttrNumber;
    bool unit_is_certain = false; // it does not come from timestamp_unit, so no time is doubted
};

} // namespace datahub::convert
