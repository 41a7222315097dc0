// What ordinary backends do for the background processes.
#pragma once

namespace datahub::worker {

// _PG_init calls this, and it may ereport.
void install_hooks();

} // namespace datahub::worker
