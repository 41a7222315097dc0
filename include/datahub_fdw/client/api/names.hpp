// The service's rules for the names of new projects, topics and fields.
#pragma once

#include <string_view>

namespace datahub::client {

// Throws BadSetting, with the rule that the name breaks. `what` is "project", "topic" or "field".
// Names that already exist only need to pass check_name().
void check_new_name(std::string_view what, std::string_view name);

} // namespace datahub::client
