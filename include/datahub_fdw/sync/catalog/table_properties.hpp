// All of a table's properties as they are stored, those of Hologres included.
#pragma once

#include <map>

#include "datahub_fdw/pg/error.hpp"

namespace datahub::sync {

std::map<std::string, std::string> load_table_properties(Oid table);

} // namespace datahub::sync
