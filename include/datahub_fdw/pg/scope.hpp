// Running a piece of C++ code in a subtransaction, as another role, or with other settings.
#pragma once

#include <functional>

#include "datahub_fdw/pg/error.hpp"

namespace datahub::pg {

// If body throws, what it did is rolled back, and the exception can safely be caught.
void in_subtransaction(const std::function<void()> &body);

// The same, but an error is the result. A cancel, a timeout or a lack of memory is thrown.
std::optional<Error> attempt(const std::function<void()> &body);

struct Setting {
    const char *name;
    const char *value;
};

// Both of these undo whatever settings body changes. If body throws, only a rollback restores the
// settings and the role, so the current subtransaction can no longer commit (see error_state.hpp).
void with_settings(std::initializer_list<Setting> settings, const std::function<void()> &body);
// Unless the role is the current one, body runs as a security-restricted operation, like a
// materialized view's refresh, so that it can leave nothing behind to run with our rights.
void as_role(Oid role, const std::function<void()> &body);

// For DDL, behind whose wait for a lock all readers of the table would queue. If body does not get
// its locks quickly, it is rolled back and tried again after a pause, until lock_timeout is over.
void with_brief_lock_waits(const std::function<void()> &body);

inline constexpr Setting pinned_search_path{"search_path", "pg_catalog, pg_temp"};

// Ending transactions.
//
// When PostgreSQL fails halfway through starting or ending a transaction, no rollback can be
// trusted, and the process exits with a FATAL error.

// For a procedure with a nonatomic SPI connection: commits, and starts a new transaction.
// If it throws, the old transaction has been rolled back, and a new one has started all the same.
void commit_in_procedure();

// For a background process: runs body in a transaction with an active snapshot, and commits.
// If it throws, the transaction has been rolled back.
void in_new_transaction(const std::function<void()> &body);

} // namespace datahub::pg
