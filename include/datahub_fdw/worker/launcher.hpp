// What scouts and workers share with the launcher.
#pragma once

namespace datahub::worker {

// The setting datahub_fdw.max_workers.
inline int max_workers = 0;

// Copies this database's started syncs to the list of jobs in shared memory, in a transaction of
// its own. Returns false if a sync cannot run, and so must be looked at again.
bool discover_syncs();

} // namespace datahub::worker
