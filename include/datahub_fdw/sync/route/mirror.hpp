// Finds or creates a mirror's target for a source table.
//
// Names come from the stream and are not trusted. Without a route, they reach only tables in the
// schema of the mirror table.
#pragma once

#include "datahub_fdw/sync/catalog/sync_config.hpp"
#include "datahub_fdw/sync/decode/event.hpp"

namespace datahub::sync {

// Lists the target in the mirror table. Returns InvalidOid if the event is to be passed over.
// Needs as_sync(), and a table that is_wanted().
Oid mirror_target_for(const SyncConfig &config, const SourceName &name, const Event &event);

// The tables that the mirror table lists, and that still exist. Needs as_sync().
std::vector<Oid> mirror_targets(const SyncConfig &config);

} // namespace datahub::sync
