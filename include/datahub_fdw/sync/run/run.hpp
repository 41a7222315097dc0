// What lasts from a runner's first step to its last.
//
// A runner goes through passes. A pass opens (opening.hpp) and then streams batches
// (streaming.hpp). Whenever anything that it was built on changes (a property, the source, the
// schema, the list of shards, a position) it is simply dropped, with what it has read ahead, and
// the next begins from what is stored.
#pragma once

#include <map>

#include "datahub_fdw/sync/plan/setup.hpp"

namespace datahub::sync {

// What a pass is built on.
struct Basis {
    explicit Basis(const Setup &setup)
        : resets(setup.sync.resets), properties(setup.properties), source(setup.source),
          keyed(setup.keyed())
    {
    }

    bool operator==(const Basis &) const = default;

    int32 resets;
    Properties properties;
    Source source;
    bool keyed;
};

class Run {
public:
    Run(SyncId id, Runner::Goal goal, Share share, Transactions &transactions)
        : id(id), share(share), goal_(goal), transactions_(transactions)
    {
    }

    // Runs body in a transaction, with the sync locked. Quits if it is no longer ours to run.
    void transact(const std::function<void(const Sync &)> &body);
    // The same with the sync's Setup. Asks for a new pass if that no longer has this basis.
    void transact(const Basis &basis, const std::function<void(const Setup &)> &body);

    bool follows() const { return goal_ == Runner::Goal::Follow; }
    bool commits() const { return transactions_.commits(); }

    // What is to happen after the current step.
    enum class Verdict { GoOn, NewPass, Quit };
    Verdict verdict = Verdict::GoOn;
    bool goes_on() const { return verdict == Verdict::GoOn; }

    const SyncId id;
    const Share share;
    size_t most_read_ahead = SIZE_MAX;

    // Where catching up ends, by shard. Later passes keep the first one's, or a call would never
    // end on a busy topic; only a reset brings new ones.
    std::map<int, int64> cut_offs;
    std::optional<int32> cut_offs_of_reset;

    Totals totals;
    bool healthy = false;
    std::optional<TimestampTz> checked_at;

private:
    const Runner::Goal goal_;
    Transactions &transactions_;
    Oid target_ = InvalidOid;
};

} // namespace datahub::sync
