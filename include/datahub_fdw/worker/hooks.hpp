// What ordinary backends do for the background processes.
#pragma once

namespace datahub::worker {

// For _PG_init; it may ereport.
void install_hooks();

} // namespace datahub::worker
