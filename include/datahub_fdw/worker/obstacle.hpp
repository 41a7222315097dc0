// Why no worker is following a started sync.
#pragma once

#include "datahub_fdw/pg/error.hpp"

namespace datahub::worker {

enum class Obstacle {
    None,
    NotPreloaded,
    LauncherNeverStarted,
    LauncherExited,
    BoardFull,
    OwnerGone,
    OwnerCannotLogIn,
    OwnerCannotConnect,
    DatabaseClosed,
    DatabaseReserved,
    NoFreeSlot,
    WorkerExited,
};

// What keeps a worker from connecting to this database as the role. Needs a transaction.
Obstacle obstacle_for_owner(Oid role);

bool clears_by_itself(Obstacle obstacle);
pg::Error explain(Obstacle obstacle);

} // namespace datahub::worker
