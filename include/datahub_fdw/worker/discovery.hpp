// Bringing the board in line with the started syncs of this database.
#pragma once

namespace datahub::worker {

// Runs its own transaction. False if some sync cannot run, for a reason that may go unannounced.
bool discover_syncs();

} // namespace datahub::worker
