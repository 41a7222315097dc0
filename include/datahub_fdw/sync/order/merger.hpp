// Puts the records of a sync's shards into the order of replay, and cuts them into batches.
//
// A shard's records keep their order, and a shard begins only when its ancestors are finished.
// Where order across shards can matter, the earliest head of all queues goes next:
//
//     shard 0:  I(1)@10          D(1)@30
//     shard 1:           I(2)@20            I(1)@40      gives  I(1) I(2) D(1) I(1)
//
// The merge stops while any queue is fetching, since that one may turn out to have an earlier
// record. It does not wait for a shard that was empty when it was last asked.
// Nothing here blocks, or needs PostgreSQL.
#pragma once

#include "datahub_fdw/sync/order/pairing.hpp"

namespace datahub::sync {

struct Batch {
    std::vector<Change> changes;
    std::vector<DecodedPagePtr> pages; // what the changes point into
    size_t bytes = 0;
    std::vector<int> finished; // shards that are read to their end once the changes are applied

    bool empty() const { return changes.empty() && finished.empty(); }
};

struct MergeRules {
    bool by_time = false; // false if the target cannot tell the order of different shards
    bool has_pairs = false;
    std::vector<size_t> key_fields{};
    size_t batch_size = SIZE_MAX;
    std::chrono::milliseconds pair_timeout{};
    size_t most_tables = SIZE_MAX; // in a batch, since each takes locks

    bool operator==(const MergeRules &) const = default;
};

// What a merge needs from the process that runs it.
struct MergeHooks {
    std::function<std::optional<int64_t>()> service_time;
    std::function<void()> check_for_interrupts;
};

class Merger {
public:
    // `queues` has parents before children. Each `postponed` record comes last in its millisecond.
    Merger(std::vector<ShardQueue> queues, MergeRules rules, MergeHooks hooks,
           std::set<RecordId> postponed = {});
    Merger(const Merger &) = delete;
    Merger &operator=(const Merger &) = delete;

    // As much as has arrived and can be put in order.
    Batch next_batch();

    // After an empty batch, why it was empty.
    const ShardQueue *failed_queue() const { return failed_ ? failed_ : pairing_.failed_queue(); }
    bool idle() const { return idle_ && !pairing_.is_carrying(); } // no queue expects a record
    bool awaits_parent() const { return awaits_parent_; }
    // A before image ends a shard whose children the survey did not list yet.
    bool needs_survey() const { return needs_survey_; }
    ShardQueue::Clock::time_point recheck_at() const { return pairing_.recheck_at(); }

    // Lets the children of a shard begin that was finished earlier, or by another worker.
    void note_finished(int shard) { finished_.insert(shard); }

    std::span<ShardQueue> queues() { return queues_; }
    const MergeRules &rules() const { return rules_; }

private:
    bool gather_ready(std::vector<ShardQueue *> &ready);
    void merge_by_time();
    void concatenate();
    int rank_of(ShardQueue &queue);
    bool take_change(ShardQueue &queue);
    void add(const Pairing::Release &release);
    void note_event_time(Change &change, ShardQueue &queue);
    void keep_page(ShardQueue &queue);
    Entry take_record(ShardQueue &queue);
    bool is_full() const;

    std::vector<ShardQueue> queues_;
    const MergeRules rules_;
    const MergeHooks hooks_;
    const std::set<RecordId> postponed_;
    Pairing pairing_;
    std::set<int> finished_;
    size_t turn_ = 0;

    // The batch that is being made.
    Batch batch_;
    std::vector<const DecodedPage *> last_pages_; // by queue
    size_t records_ = 0;
    std::unordered_set<const SourceTable *> tables_;
    bool heads_changed_ = false; // other than that of the queue last taken from

    const ShardQueue *failed_ = nullptr;
    bool idle_ = false;
    bool awaits_parent_ = false;
    bool needs_survey_ = false;
};

} // namespace datahub::sync
