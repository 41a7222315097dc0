// What an error says about its cause, and so what a sync does about it.
#pragma once

#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/stream/event.hpp"

namespace datahub::sync {

// The error says nothing about the rows, so trying fewer of them would only repeat it.
bool is_environmental(const pg::Error &error);

// The values of a record can be at fault, as they are not for a missing partition or parent row.
bool is_about_values(const pg::Error &error);

// A row is in the way or missing, which an earlier change in another shard may put right.
bool is_conflict(const pg::Error &error);

// A partitioned table has no partition for the row.
bool is_missing_partition(const pg::Error &error);

// Trying again may help with no person acting, as after an outage, a deadlock or a lock timeout.
bool is_transient(const pg::Error &error);

pg::Error to_error(int sqlstate, const DecodeError &error);

} // namespace datahub::sync
