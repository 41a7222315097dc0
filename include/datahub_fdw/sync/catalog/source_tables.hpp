// What a sync remembers of the upstream tables in its topic.
#pragma once

#include "datahub_fdw/sync/catalog/registry.hpp"
#include "datahub_fdw/sync/catalog/table_pattern.hpp"

extern "C" {
#include "datatype/timestamp.h"
}

namespace datahub::sync {

// `mirror_target` is unset for a sync with one target.
void note_applied(SyncId id, const SourceName &name, std::optional<Oid> mirror_target,
                  TimestampTz last_change);
std::optional<TimestampTz> last_change_applied(SyncId id, const SourceName &name);
// The table to which a mirror last applied them.
std::optional<Oid> last_target(SyncId id, const SourceName &name);

void note_passed_over(SyncId id, const SourceName &name);
// Whether changes to the table were passed over since this was last asked.
bool take_passed_over(SyncId id, const SourceName &name);

// Another table, with a name, whose changes the sync has applied to its one target.
std::optional<SourceName> other_source_table(SyncId id, const SourceName &name);
// Whether the target gets changes from any table or sync but this.
bool has_other_feed(const Sync &sync, const SourceName &name, Oid target);

// For a sync that is moved to other positions.
void forget_applied_changes(SyncId id);

} // namespace datahub::sync
