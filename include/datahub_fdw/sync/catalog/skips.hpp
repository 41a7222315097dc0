// The records that skip_record has named and the sync has not reached: the table datahub.skips.
#pragma once

#include <set>

#include "datahub_fdw/sync/order/change.hpp"
#include "datahub_fdw/sync/types.hpp"

namespace datahub::sync {

std::set<RecordId> load_skips(SyncId id);
void add_skip(SyncId id, RecordId record);
void delete_skips(SyncId id);
// Deletes those that lie before the positions.
void delete_passed_skips(SyncId id);

} // namespace datahub::sync
