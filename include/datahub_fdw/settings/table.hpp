// The table of all options, properties and Hologres keys.
#pragma once

#include "datahub_fdw/settings/setting.hpp"

namespace datahub {

// The key of that name in any of these scopes, or null.
const Setting *find_setting(Scope scope, std::string_view name);
// The same for a name that the code gives, and so must exist.
const Setting &known_setting(Scope scope, std::string_view name);
// For hints: the keys of a scope, with commas between them.
std::string list_settings(Scope scope, std::string_view prefix = {});

// Throws, with the valid keys as a hint, if there is none of that name.
const Setting &find_property_key(std::string_view name);
// Like key.set, with the key named in errors.
std::string parse_property(const Setting &key, const std::string &value,
                           sync::Properties &properties);

} // namespace datahub
