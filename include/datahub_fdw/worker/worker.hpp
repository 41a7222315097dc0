// Syncs in the background.
//
// One launcher, connected to no database, starts two kinds of process. A scout looks into one
// database, lists its started syncs as jobs in shared memory, and exits. A worker connects as
// a role and follows that role's syncs in one database, by turns.
#pragma once

#include "datahub_fdw/replay/runner.hpp"
#include "datahub_fdw/worker/shmem.hpp"

namespace datahub::worker {

// One job in a worker: its runner, and what is done when that fails.

class SyncJob final : private sync::Transactions {
public:
    explicit SyncJob(const JobEntry &job);

    bool matches(const JobEntry &job) const;
    bool has_seen_shards() const { return progress_.checked_at != 0; }
    // Takes a step, unless it is pausing after a failure, and says when it wants the next.
    // `read_ahead` is the most that it may fetch before applying it, in bytes.
    Clock::time_point take_turn(size_t read_ahead);
    // Retries at once, after a change that may have fixed the error.
    void end_pause();

private:
    void run(const std::function<void()> &body) override;
    bool commits() const override { return true; }

    Clock::time_point step(size_t read_ahead);
    void look_up_name();
    void recover();
    void fail(const pg::Error &error);
    void record(const pg::Error &error);

    sync::SyncId id_;
    sync::ShardSubset share_;
    std::string name_;
    std::unique_ptr<sync::Runner> runner_;
    Progress progress_;

    int failures_ = 0; // in a row
    Backoff backoff_;
    Clock::time_point paused_until_{};
    std::string logged_, stored_; // the messages of errors, so that neither is written twice
};

// _PG_init calls this, and it may ereport. It does nothing unless the library is preloaded.
void initialize();

} // namespace datahub::worker
