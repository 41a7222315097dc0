// The fields that a topic had when IMPORT FOREIGN SCHEMA made its foreign table.
//
// They let a sync's first run tell a field that was appended since from a column that was dropped
// on purpose.
#pragma once

#include "datahub_fdw/client/topic.hpp"
#include "datahub_fdw/pg/error.hpp"

namespace datahub {

// `table` is qualified and quoted. It does nothing while the extension awaits its update.
void store_imported_fields(const std::string &table, const client::Schema &schema);

// False for a foreign table that was written by hand, since it may leave out any field.
bool was_appended_after_import(Oid table, const client::Field &field);

} // namespace datahub
