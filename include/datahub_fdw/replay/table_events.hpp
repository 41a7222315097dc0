// The events that concern a table as a whole.
#pragma once

#include "datahub_fdw/replay/bindings.hpp"

namespace datahub::sync {

// Whether to empty the route's target. Throws if the sync is to stop instead.
bool accepts_truncate(const Router &router, const Route &route, TimestampTz time);

// For a DROP or RENAME upstream, which is never carried out.
void warn_of_ddl(const SyncConfig &config, const Event &event);

// For the first change of key in a message, on a topic with several shards.
void warn_of_moved_key(const TablePlan &plan);

} // namespace datahub::sync
