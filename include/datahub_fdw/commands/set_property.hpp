// set_table_property, for other commands that set properties.
#pragma once

#include "datahub_fdw/pg/error.hpp"

namespace datahub::sync {

// For a key without the prefix datahub_. Tells the user if it will not do what they may expect.
void remark_on_other_key(const std::string &key);

// Checks that the user owns the table. `name` is in lower case. Without a value, it unsets the key.
void set_table_property(Oid table, const std::string &name, std::optional<std::string> value);

} // namespace datahub::sync
