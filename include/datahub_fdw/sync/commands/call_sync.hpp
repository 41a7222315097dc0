// Running a sync in the caller's session.
#pragma once

#include "datahub_fdw/sync/catalog/registry.hpp"
#include "datahub_fdw/sync/commands/call_transactions.hpp"

namespace datahub::sync {

// Applies all that is published by now, and reports that in a NOTICE. If it throws, it has tried to
// store the error as last_error. Either way, it adds what it has done to `totals`.
void catch_up(const Sync &sync, CallTransactions &transactions, Totals &totals);

// For messages: "sync of src.t into public.t", and "3 records applied".
std::string describe(const Sync &sync);
std::string describe(const Totals &totals);

} // namespace datahub::sync
