// Bringing the board in line with the started syncs of this database.
#pragma once

namespace datahub::worker {

// The setting datahub_fdw.max_workers.
inline int max_workers = 0;

// Runs its own transaction. False if some sync cannot run, for a reason that may go unannounced.
bool discover_syncs();

} // namespace datahub::worker
