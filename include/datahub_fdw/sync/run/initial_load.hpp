// A change stream holds only the last few days, so replaying it cannot fill an empty table.
#pragma once

#include "datahub_fdw/sync/catalog/properties.hpp"
#include "datahub_fdw/sync/run/start.hpp"

namespace datahub::sync {

// Whether the target has a row, as far as the current user may see.
bool has_visible_rows(const Sync &sync, const Properties &properties);

// Whether a sync that starts where the search says would miss rows. Needs as_sync().
bool needs_initial_load(const Sync &sync, const Properties &properties, const StartSearch &search);

pg::Error initial_load_warning(const Sync &sync);
// Keeps that warning in the sync's status.
void warn_of_initial_load(const Sync &sync);

} // namespace datahub::sync
