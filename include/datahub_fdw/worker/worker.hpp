// Syncs in the background.
//
// One launcher, connected to no database, starts two kinds of process. A scout looks into one
// database, lists its started syncs as jobs in shared memory, and exits. A worker connects as
// a role and follows that role's syncs in one database, by turns.
#pragma once

namespace datahub::worker {

// _PG_init calls this, and it may ereport. It does nothing unless the library is preloaded.
void initialize();

} // namespace datahub::worker
