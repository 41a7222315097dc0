// The property new_fields: what a sync does about fields that its topic gains.
#pragma once

#include "datahub_fdw/sync/catalog/properties.hpp"

namespace datahub::sync {

// At the first run, a field is new only if it came after the source was imported.
// Needs as_sync(), and the target must not be open.
void handle_new_fields(const Sync &sync, const Properties &properties,
                       const client::Schema &schema);

} // namespace datahub::sync
