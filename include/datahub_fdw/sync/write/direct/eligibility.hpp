// Where writing past the planner and executor cannot be told from SQL. These may ereport.
#pragma once

#include "datahub_fdw/sync/write/writer.hpp"

namespace datahub::sync::direct {

// Why the target must be written through SQL, as a clause for a message; null if it need not be.
const char *find_obstacle(const Target &target, const WriteShape &shape);

// Partitions are judged without being kept locked, so each is looked at again once it is. If it has
// changed, this raises a serialization failure, and the next find_obstacle() sees the change.
void confirm_partition(Relation root, Relation partition);

} // namespace datahub::sync::direct
