// What a target needs when Citus may have spread it over other nodes.
#pragma once

#include "datahub_fdw/sync/plan/target.hpp"

namespace datahub::sync {

bool citus_is_installed();

// Whether Citus divides the table among nodes. It then refuses to update the distribution column.
bool is_distributed(const Target &target);

// Citus commits here first and on the nodes afterwards. If a node was lost in between, an earlier
// batch's rows stay invisible until Citus recovers them: an insert waits for such a row, but a
// delete would miss it. This throws an error that is worth a retry while that is so.
void await_citus_commits(const Target &target);

} // namespace datahub::sync
