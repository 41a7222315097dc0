// Settings of a sync that are valid, but probably give wrong values.
#pragma once

#include "datahub_fdw/sync/catalog/sync_config.hpp"

namespace datahub::sync {

// For datahub.check.
std::vector<pg::Error> doubtful_value_settings(const SyncConfig &config);

// The same as lasting warnings. They outlast their cause, since the rows written meanwhile do.
void warn_of_value_settings(const SyncConfig &config);

} // namespace datahub::sync
