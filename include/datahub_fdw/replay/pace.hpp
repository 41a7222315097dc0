// How much of a batch to try at once, and when to commit before the batch is over.
//
// Three things make a long transaction slow:
//
//   - Past 64 subtransactions with XIDs, every snapshot in the cluster must consult pg_subtrans.
//     Finding one bad record takes several.
//   - The versions that a transaction makes of a row cannot be pruned until it ends, and each write
//     to the row passes over all of them.
//   - An update of a row that the transaction wrote checks its foreign keys, even if they are
//     unchanged.
#pragma once

#include "datahub_fdw/target/target.hpp"

namespace datahub::sync {

// Lives as long as a batch, which may be several transactions.
class Pace {
public:
    // Without `may_commit`, it never asks for a commit.
    explicit Pace(bool may_commit) : may_commit_(may_commit) {}

    // How many changes the next attempt should take.
    size_t span() const { return span_; }
    void note_clean_span();
    // `distance` is the number of good changes since the last bad one.
    void note_bad_change(size_t distance);

    void begin_transaction();
    void note_attempt(bool was_kept);
    // The row's key is about to get a new version. `may_recheck` if that is an update of a table
    // with foreign keys.
    void note_version(const Target &target, const Row &row, bool may_recheck);

    // The transaction is about to lock a table against its readers, who wait until the commit.
    void note_exclusive_lock() { cost_of_repeats_ += may_commit_ ? cost_of_commit : 0; }
    // Whether writing rows again has cost more than a commit would.
    bool repeats_are_costly() const { return cost_of_repeats_ >= cost_of_commit; }
    bool wants_commit() const;

private:
    static constexpr size_t longest_span = 1 << 20;
    // Costs are counted in old versions that are passed over.
    static constexpr size_t cost_of_commit = 16'000;
    static constexpr size_t cost_of_recheck = 40;

    void forget_versions();

    const bool may_commit_;
    size_t span_ = longest_span;
    int attempts_ = 0;
    // By the hash of table and key. A collision only makes the commit come sooner.
    std::vector<uint8> versions_;
    size_t cost_of_repeats_ = 0;
};

} // namespace datahub::sync
