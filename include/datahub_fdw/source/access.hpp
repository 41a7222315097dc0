// Who may ask what of a topic through a function. Scans leave this to the executor.
#pragma once

#include "datahub_fdw/source/source.hpp"

namespace datahub {

// Locks the foreign table, and throws unless the current user may select some column of it.
void open_for_reading(Oid table);

// Locks the foreign table, and throws unless the current user owns it.
void open_as_owner(Oid table);

} // namespace datahub
