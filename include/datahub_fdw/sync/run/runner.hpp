// Runs one sync, a step at a time. CALL datahub.sync and the background workers both use it.
#pragma once

#include <functional>

#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "datatype/timestamp.h"
}

namespace datahub::sync {

using SyncId = int32;

// Where a runner gets its transactions from.
class Transactions {
public:
    virtual ~Transactions() = default;
    // Runs body with an active snapshot and a short-lived CurrentMemoryContext, then commits.
    // If either throws, it rolls back and throws that on.
    virtual void run(const std::function<void()> &body) = 0;
    // False inside a transaction block, where the work joins the caller's transaction.
    virtual bool commits() const = 0;
};

// The shards that a runner is to read: those whose id modulo count is index.
struct Share {
    int index = 0;
    int count = 1;

    bool has(int shard) const { return shard % count == index; }
    bool operator==(const Share &) const = default;
};

struct Totals {
    int64 records = 0; // read and dealt with, rejected ones aside
    int64 rejected = 0;
    int64 lost = 0;
    int64 transactions = 0;

    Totals &operator+=(const Totals &more)
    {
        records += more.records;
        rejected += more.rejected;
        lost += more.lost;
        transactions += more.transactions;
        return *this;
    }
};

class Runner {
public:
    enum class Goal {
        CatchUp, // to where the topic ends now
        Follow,  // for as long as the sync is started
    };

    struct Step {
        enum class Outcome {
            Worked,  // call step() again soon
            Waiting, // call it again on news from the client, and after `timeout` at the latest
            Done,    // the goal is reached; or the sync was stopped or dropped
        };
        Outcome outcome;
        std::chrono::milliseconds timeout{};
    };

    // A follower's process must be connected as the sync's owner; it is Done if that changes.
    Runner(SyncId id, Goal goal, Share share, Transactions &transactions);
    ~Runner();

    // Runs at most one batch, and never waits for the network. With nothing to do it is cheap, and
    // writes nothing. It throws pg::Error, after rolling back what did not commit; the next step
    // then starts afresh from the stored positions.
    Step step();

    // For a process that runs many syncs. It holds from the next time the runner starts afresh.
    void limit_read_ahead(size_t bytes);

    // What this runner has committed.
    const Totals &totals() const;
    // Sequences that it knows of and has not read.
    int64 backlog() const;
    // Whether it has committed a batch, or found nothing to read, since it last started afresh.
    bool healthy() const;
    // Whether DataHub is throttling its requests.
    bool throttled() const;
    // When it last saw the ends of all its open shards to be as they are stored.
    std::optional<TimestampTz> checked_at() const;

private:
    class State;
    std::unique_ptr<State> state_;
};

// Whether trying again may help with no person acting: an outage, a deadlock, a lock timeout, a
// foreign key whose row has not arrived.
bool may_mend_by_itself(const pg::Error &error);

// Stores the sync's last_error, or clears it. Needs a transaction.
void note_error(SyncId id, const std::optional<pg::Error> &error);

} // namespace datahub::sync
