// What lasts from a runner's first step to its last.
//
// A runner goes through passes. A pass starts up (pass_startup.hpp) and then commits batches
// (pass_loop.hpp). Whenever anything that it was built on changes (a property, the source, the
// schema, the list of shards, a position) it is simply dropped, with what it has read ahead, and
// the next begins from what is stored.
#pragma once

#include <map>
#include <set>

#include "datahub_fdw/sync/order/change.hpp"
#include "datahub_fdw/sync/plan/plan_cache.hpp"
#include "datahub_fdw/sync/run/transactions.hpp"
#include "datahub_fdw/sync/stats.hpp"

extern "C" {
#include "datatype/timestamp.h"
}

namespace datahub::sync {

class Run {
public:
    Run(SyncId id, bool follows, ShardSubset shards, Transactions &transactions)
        : id(id), follows(follows), shards(shards), transactions_(transactions)
    {
    }

    // Runs body in a transaction, with the sync locked. Quits if it is no longer ours to run.
    void transact(const std::function<void(const Sync &)> &body);
    // The same in as_sync(). Asks for a new pass if the sync no longer has this configuration.
    void transact(const SyncConfig &expected, const std::function<void(PlanCache &)> &body);

    PlanCache &plans_for(const SyncConfig &config);
    void forget_plans() { plans_.reset(); }

    bool commits() const { return transactions_.commits(); }

    // What is to happen after the current step.
    enum class Verdict { GoOn, NewPass, Quit };
    Verdict verdict = Verdict::GoOn;
    bool goes_on() const { return verdict == Verdict::GoOn; }

    const SyncId id;
    const bool follows;
    const ShardSubset shards;
    size_t most_read_ahead = SIZE_MAX;

    // What passes hand on to later ones. A reset of the sync discards it.
    struct Memory {
        int32 resets;
        // Where catching up ends, by shard. With each pass's own, a call on a busy topic never
        // would.
        std::map<int, int64> cut_offs{};
        // The changes that waited for other shards, and where the shards ended when one last did.
        std::set<RecordId> postponed{};
        std::map<int, int64> earlier_ends{};
    };
    std::optional<Memory> memory;

    Totals totals;
    StatsRecorder stats{id};
    bool healthy = false;
    std::optional<TimestampTz> checked_at;

private:
    Transactions &transactions_;
    Oid target_ = InvalidOid;
    std::optional<PlanCache> plans_;
};

} // namespace datahub::sync
