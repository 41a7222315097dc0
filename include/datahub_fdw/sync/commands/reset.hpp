// Setting a sync's positions by hand.
#pragma once

#include "datahub_fdw/sync/catalog/registry.hpp"

namespace datahub::sync {

// If the sync has never run and starts at 'latest', fixes that place now. A worker would get to it
// a little later, or after an outage much later, and pass over what was published meanwhile.
void pin_latest(const Sync &sync);

} // namespace datahub::sync
