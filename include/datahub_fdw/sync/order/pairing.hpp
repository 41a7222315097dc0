// Finds the after image that belongs to a before image.
//
// Nearly always it is the next record of the same shard. There are three exceptions:
//
//   1. It has not been published yet. The before image waits until it is pair_timeout old.
//   2. The next record is the half of another update; see unpaired_images.hpp.
//   3. A split or merge closed the shard between the two:
//
//          shard 0, closed:  ...  B(1)
//          shard 1, child:              I(7)  A(1)
//
//      B(1) is then carried: taken from its queue so that the children can begin, and put into a
//      batch only when its partner comes, another record has its key, or it has waited enough.
//      The position of shard 0 stays before it meanwhile, so a restart comes to the same state.
#pragma once

#include <functional>

#include "datahub_fdw/sync/order/shard_queue.hpp"
#include "datahub_fdw/sync/order/unpaired_images.hpp"

namespace datahub::sync {

class Pairing {
public:
    // `queues` has parents before children. `now` gives the service's clock, if that is known.
    Pairing(std::span<ShardQueue> queues, bool has_pairs, std::vector<size_t> key_fields,
            std::chrono::milliseconds timeout, std::function<std::optional<int64_t>()> now);

    enum class Verdict {
        Wait,
        Alone,
        Pair,  // with the next record of the queue
        Carry, // the before image is the last record of a closed shard
    };
    // For the before image at the head of the queue.
    Verdict find_partner(ShardQueue &queue);

    struct Carried {
        Entry before;
        DecodedPagePtr page;
    };
    void carry(ShardQueue &queue) { carried_.push_back({queue.peek(), queue.page()}); }
    bool is_carrying() const { return !carried_.empty(); }

    // A carried image that must go into the batch now, with the queue whose head is its partner.
    struct Release {
        Carried image;
        ShardQueue *partner;
    };
    // Before the head of `next` is taken. Sets `wait` if too little has arrived to tell.
    std::optional<Release> release_before(ShardQueue &next, bool &wait);
    // For images that the records still to be merged will not settle.
    std::optional<Release> release_overdue(const std::set<int> &finished);

    // Orders the heads of one millisecond: a before image comes first, and a lone after image last.
    int rank_of(ShardQueue &queue);
    static constexpr int lone_after_image = 2;
    // Brings the unpaired images of all shards up to that time into view.
    ShardQueue::Lookahead look_beyond(int64_t time);
    // For each record as it is taken. Returns whether ranks may have changed.
    bool forget(ShardQueue &queue, const Entry &entry);

    // Each batch looks afresh, since idle shards may have got records.
    void begin_batch();
    // After a wait, when to ask again at the latest, and the queue whose failure is its cause.
    ShardQueue::Clock::time_point recheck_at() const { return recheck_; }
    const ShardQueue *failed_queue() const { return failed_; }

private:
    std::optional<bool> belong_together(const Entry &before, const Entry &after);
    bool stays_empty(ShardQueue &queue, const Entry &before);
    std::vector<ShardQueue *> heirs_of(int shard);
    Release release(size_t index, ShardQueue *partner);
    void note_pages(ShardQueue &queue);

    std::span<ShardQueue> queues_;
    std::chrono::milliseconds timeout_;
    std::function<std::optional<int64_t>()> now_;
    const bool rows_can_move_;
    UnpairedImages unpaired_;
    int64_t horizon_ = INT64_MIN; // all unpaired images before this time are known
    std::vector<Carried> carried_;
    ShardQueue::Clock::time_point recheck_;
    const ShardQueue *failed_ = nullptr;
};

} // namespace datahub::sync
