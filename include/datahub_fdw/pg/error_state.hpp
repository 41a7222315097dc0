// Keeps a transaction that has met an error from committing.
//
// Only a rollback undoes an error: until then locks, snapshots, SPI connections, the role and the
// settings are as the error left them. So call(), as_role() and with_settings() mark the current
// subtransaction when they fail, and a marked subtransaction or transaction refuses to commit.
// Code that catches an error without in_subtransaction() or attempt() therefore fails at commit.
#pragma once

#include "datahub_fdw/pg/postgres.hpp"

namespace datahub::pg {

// For _PG_init. It may ereport.
void initialize_error_handling();

// Marks the current subtransaction, or the transaction if there is none.
void require_rollback() noexcept;
bool rollback_is_required();

namespace detail {

// Removes the mark, for an error that PostgreSQL has rolled back before passing it on.
void forget_required_rollback() noexcept;

// Holds the copy of an error while call() turns it into an Error.
extern MemoryContext error_copy_context;

} // namespace detail

} // namespace datahub::pg
