// Why no worker is following a started sync.
#pragma once

#include "datahub_fdw/pg/error.hpp"

namespace datahub::worker {

enum class BlockReason {
    None,
    NotPreloaded,
    LauncherNeverStarted,
    LauncherExited,
    TooManySyncs,
    OwnerGone,
    OwnerCannotLogIn,
    OwnerCannotConnect,
    DatabaseClosed,
    DatabaseReserved,
    NoFreeSlot,
    WorkerExited,
};

// Returns what keeps the role from connecting to this database.
BlockReason owner_block_reason(Oid role);

bool clears_by_itself(BlockReason reason);
pg::Error explain(BlockReason reason);

} // namespace datahub::worker
