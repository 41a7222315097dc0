// The table properties of Hologres.
#pragma once

#include "datahub_fdw/pg/error.hpp"

namespace datahub::sync {

bool is_hologres_key(std::string_view key);

// For a key without the prefix datahub_. Tells the user if it will not do what they may expect.
void remark_on_other_key(const std::string &key);

} // namespace datahub::sync
