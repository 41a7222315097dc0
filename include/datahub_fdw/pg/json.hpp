// Reads the JSON objects that users give as arguments and properties.
#pragma once

#include <optional>
#include <vector>

#include "datahub_fdw/pg/error.hpp"

namespace datahub::pg {

// A member of an object, or an element of such a member.
struct Json {
    std::string key;
    std::optional<std::string> text; // as the operator ->> gives it
    bool is_string = false;
    std::optional<std::vector<Json>> elements{}; // of a member that is an array
};

// There is no result unless the jsonb is an object.
std::optional<std::vector<Json>> json_members(Datum jsonb);

} // namespace datahub::pg
