// Foreign keys between the targets of different syncs. Their topics have no order between them, so
// a change can wait for a row that has already come and gone.
#pragma once

#include "datahub_fdw/sync/catalog/sync_config.hpp"

namespace datahub::sync {

// Empty unless the target has such a key, and apply_as was never set.
std::optional<pg::Error> foreign_key_warning(const SyncConfig &config);

// If the error is that of such a key, gives it a hint. Once the other table's syncs have gone past
// the record's time, also marks it as one that waiting will not end.
void explain_foreign_key_wait(const SyncConfig &config, int64 system_time, pg::Error &error);

} // namespace datahub::sync
