// Whether the extension's SQL objects are as new as this library.
//
// After a package upgrade, the new library runs against the old objects until someone runs
// ALTER EXTENSION ... UPDATE in each database. query_bookkeeping() checks for that, so code that
// uses a new table or column needs no check of its own.
#pragma once

namespace datahub::pg {

// False if the extension is not installed. Needs a transaction.
bool extension_needs_update();

// Throws, with the command as the hint, if it does.
void require_updated_extension();

} // namespace datahub::pg
