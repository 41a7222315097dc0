// Creating and managing syncs and mirrors.
#pragma once

#include "datahub_fdw/catalog/registry.hpp"

namespace datahub::sync {

// The sync of a procedure's first two arguments, which the current user must be allowed to manage.
// If there is none, it makes one that the user owns.
Sync find_or_create_sync(FunctionCallInfo fcinfo);
Sync find_or_create_sync(Oid source, Oid target);

// The same with nothing stored. A new sync has id 0.
Sync preview_sync(Oid source, Oid target);

} // namespace datahub::sync
