// Syncs in the background.
//
// One launcher, connected to no database, starts two kinds of process. A scout looks into one
// database, posts its started syncs on the board in shared memory, and exits. A worker connects as
// a role and follows that role's syncs in one database, by turns.
#pragma once

namespace datahub::worker {

// For _PG_init; it may ereport. It does nothing unless the library is being preloaded.
void initialize();

} // namespace datahub::worker
