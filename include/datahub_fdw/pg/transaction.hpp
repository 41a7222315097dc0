// Ending transactions.
//
// When PostgreSQL fails halfway through starting or ending a transaction, no rollback can be
// trusted, and the process exits with a FATAL error.
#pragma once

#include <functional>

#include "datahub_fdw/pg/error.hpp"

namespace datahub::pg {

// For a procedure with a nonatomic SPI connection: commits, and starts a new transaction.
// If it throws, the old transaction has been rolled back, and a new one has started all the same.
void commit_in_procedure();

// For a background process: runs body in a transaction with an active snapshot, and commits.
// If it throws, the transaction has been rolled back.
void in_new_transaction(const std::function<void()> &body);

} // namespace datahub::pg
