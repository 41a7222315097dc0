// Runs one sync, a step at a time. CALL datahub.sync and the background workers both use it.
#pragma once

#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/sync/run/transactions.hpp"
#include "datahub_fdw/sync/types.hpp"

extern "C" {
#include "datatype/timestamp.h"
}

namespace datahub::sync {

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
    Runner(SyncId id, Goal goal, ShardSubset shards, Transactions &transactions);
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

} // namespace datahub::sync
