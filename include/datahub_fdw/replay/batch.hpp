// Applies the changes of a batch, and deals with those that fail as on_error says.
#pragma once

#include "datahub_fdw/replay/bindings.hpp"
#include "datahub_fdw/replay/pace.hpp"

namespace datahub::sync {

struct BatchResult {
    // So many of the first changes are applied or rejected. They are to be committed in any case.
    // Unless the next one is stopped at or postponed, the rest are for another transaction.
    size_t done = 0;
    std::vector<const Unit *> rejected;
    bool has_skips = false;
    // Why the sync stops at the next change.
    std::optional<pg::Error> stop;
    // The next change is to be tried again once the other shards have been read up to its time.
    bool postponed = false;
};

// `is_in_turn` says whether all that precedes a change in time is known to have come before it.
BatchResult apply_batch(Router &router, Pace &pace, std::span<const Unit> changes,
                        const std::function<bool(const Unit &)> &is_in_turn);

} // namespace datahub::sync
