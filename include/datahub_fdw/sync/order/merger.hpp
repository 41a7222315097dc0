// Puts the records of a sync's shards into the order of replay, and cuts them into batches.
// Nothing here waits, or needs a transaction.
#pragma once

#include <set>

#include "datahub_fdw/convert/prefetcher.hpp"
#include "datahub_fdw/sync/order/shard_queue.hpp"
#include "datahub_fdw/sync/order/unpaired_images.hpp"

namespace datahub::sync {

struct Batch {
    std::vector<Change> changes;
    std::vector<client::PagePtr> pages; // what the changes point into
    size_t bytes = 0;
    std::vector<int> finished; // shards that are read to their end once the changes are applied

    bool empty() const { return changes.empty() && finished.empty(); }
};

struct MergeRules {
    OperationReader operations;
    bool has_pairs;
    bool by_time; // only a target with a key can tell
    std::vector<size_t> key_fields;
    size_t batch_size;
    std::chrono::milliseconds pair_timeout;
};

class Merger {
public:
    Merger(client::Client client, client::TopicReader reader, MergeRules rules,
           std::vector<Lane> lanes, const Positions &positions);

    // As much as has arrived and can be put in order.
    Batch next_batch();

    // After an empty batch, why it was empty.
    const Lane *failed_lane() const { return failed_; }
    bool idle() const { return idle_; } // no lane has or expects a record
    bool awaits_parent() const { return awaits_parent_; }
    Lane::Clock::time_point recheck_at() const { return recheck_; }

    // Lets the children of shards that another worker has finished begin.
    void note_finished(const Positions &positions);

    std::vector<Lane> &lanes() { return lanes_; }

private:
    bool gather_ready(std::vector<Lane *> &ready, Batch &batch);
    void merge_by_time(Batch &batch);
    void concatenate(Batch &batch);
    bool take_change(Lane &lane, Batch &batch);
    std::chrono::milliseconds patience_for(const Entry &before) const;
    std::optional<bool> are_strangers(Lane &lane, const Entry &before, const Entry &after);
    Lane::Sight look_beyond(int64 time);
    void note_strays(Lane &lane);
    int rank_of(Lane &lane);
    Entry take_record(Lane &lane, Batch &batch);
    bool is_full(const Batch &batch) const;

    client::Client client_;
    client::TopicReader reader_;
    MergeRules rules_;
    convert::Prefetcher prefetcher_{rules_.operations.fields_with(rules_.key_fields)};
    std::vector<Lane> lanes_; // parents before children
    std::set<int> finished_;
    std::vector<const client::Page *> held_; // by lane: the last page that the batch holds
    size_t records_ = 0;                     // in the batch
    size_t turn_ = 0;

    std::optional<Strays> strays_; // if rows could move
    int64 horizon_ = INT64_MIN;    // all strays before this time are known
    bool took_stray_ = false;

    const Lane *failed_ = nullptr;
    bool idle_ = false;
    bool awaits_parent_ = false;
    Lane::Clock::time_point recheck_;
};

} // namespace datahub::sync
