// Whether the extension's SQL objects are as new as this library.
//
// After a package upgrade, the new library runs against the old objects until someone runs
// ALTER EXTENSION ... UPDATE in each database. query_bookkeeping() checks for that, so code that
// uses a new table or column needs no check of its own.
#pragma once

namespace datahub::pg {

// Throws if they are older, with the command as the hint. Needs a transaction.
void require_updated_extension();

} // namespace datahub::pg
