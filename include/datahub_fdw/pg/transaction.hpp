// Ending transactions, and keeping one that has met an error from committing.
//
// Only a rollback undoes an error: until then locks, snapshots, SPI connections, the role and the
// settings are as the error left them. So call(), as_role() and with_settings() mark the current
// subtransaction when they fail, and a marked subtransaction or transaction refuses to commit.
// Code that catches an error without in_subtransaction() or attempt() therefore fails at commit.
//
// When PostgreSQL fails halfway through starting or ending a transaction, no rollback can be
// trusted, and the process exits with a FATAL error.
#pragma once

#include <functional>

#include "datahub_fdw/pg/error.hpp"

namespace datahub::pg {

// For _PG_init. It may ereport.
void initialize_error_handling();

// Marks the current subtransaction, or the transaction if there is none.
void require_rollback() noexcept;
bool rollback_is_required();

// For a procedure with a nonatomic SPI connection: commits, and starts a new transaction.
// If it throws, the old transaction has been rolled back, and a new one has started all the same.
void commit_in_procedure();

// For a background process: runs body in a transaction with an active snapshot, and commits.
// If it throws, the transaction has been rolled back.
void in_new_transaction(const std::function<void()> &body);

namespace detail {

// Holds the copy of an error while call() turns it into an Error.
extern MemoryContext error_copy_context;

} // namespace detail

} // namespace datahub::pg
