// The one function that applies a batch: rows, dead letters and positions, in one transaction.
#pragma once

#include "datahub_fdw/sync/order/merger.hpp"
#include "datahub_fdw/sync/plan/setup.hpp"

namespace datahub::sync {

struct BatchResult {
    Totals totals;
    // Why the sync stops here. What came before is in the transaction, to be committed first.
    std::optional<pg::Error> stop;
};

// Updates the lanes' stored positions, so the lanes must be dropped if the commit fails.
BatchResult apply_batch(const Setup &setup, const client::Topic &topic, const Batch &batch,
                        std::vector<Lane> &lanes);

} // namespace datahub::sync
