// Copies a sync's committed positions to its subscription, so that DataHub can show the lag.
//
// A copy reads the positions in one transaction, sends them while batches go on, and stores what
// came of it in another. So no batch ever waits for DataHub's answer, and a failure is a warning.
// The copier outlasts passes: a sync that is blocked still reports how far it came.
#pragma once

#include "datahub_fdw/catalog/sync_config.hpp"
#include "datahub_fdw/client/subscriptions.hpp"

namespace datahub::sync {

class OffsetCopier {
public:
    // `transact` runs a body in a transaction, with the sync locked.
    using Transact = std::function<void(const std::function<void(const Sync &)> &)>;
    OffsetCopier(ShardSubset shards, Transact transact)
        : shards_(shards), transact_(std::move(transact))
    {
    }

    // Needs as_sync(). Call it at the start of each pass.
    void configure(const SyncConfig &config);

    // Takes in the result of the last copy, and starts the next if it is due. It never waits.
    void step();

    // Copies once more at the end of a call, and waits a few seconds at most. It does not wait in
    // the caller's transaction, whose commit that would delay.
    void finish(bool commits);

private:
    using Clock = std::chrono::steady_clock;

    struct Destination {
        client::Settings settings;
        client::TopicRef topic;
        std::string subscription;
        bool permitted;

        bool operator==(const Destination &) const = default;
    };

    void transact(const std::function<void(const Sync &)> &body);
    void start_copy();
    void record(const client::CommitOutcome &outcome);
    pg::Error explain(const Sync &sync, const client::Error &error) const;
    void report(const Sync &sync, const std::optional<pg::Error> &failure);
    void await_copy(Clock::time_point deadline);

    const ShardSubset shards_;
    const Transact transact_;
    std::optional<Destination> to_;
    std::optional<client::Client> client_;
    client::Future<client::CommitOutcome> copying_;
    client::OffsetSessions sessions_; // as they were stored when the copy began
    Clock::time_point next_copy_;
    std::optional<std::string> reported_; // the last failure's message, or empty after a success
};

} // namespace datahub::sync
