// What to do when a value does not fit the column of a target.
#pragma once

#include <string>

#include "datahub_fdw/pg/postgres.hpp"

extern "C" {
#include "access/attnum.h"
}

namespace datahub::convert {

// An ALTER TABLE. The column's new type holds every value that the column can hold now, unchanged,
// and also those of `value_type`. That is text if nothing narrower does.
std::string change_type_command(Oid table, AttrNumber column, Oid value_type);

// A hint that ends in that command. It is empty if no type is wider than the column's.
std::string change_type_hint(Oid table, AttrNumber column, Oid value_type);

} // namespace datahub::convert
