// Finds the after image that belongs to a before image.
//
// Nearly always it is the next record of the same shard. There are three exceptions:
//
//   1. It has not been published yet. The before image waits until it is pair_timeout old.
//   2. The next record is the half of another update; see UnpairedImages.
//   3. A split or merge closed the shard between the two:
//
//          shard 0, closed:  ...  B(1)
//          shard 1, child:              I(7)  A(1)
//
//      B(1) is then carried: taken from its queue so that the children can begin, and put into a
//      batch only when its partner comes, another record has its key, or it has waited enough.
//      The position of shard 0 stays before it meanwhile, so a restart comes to the same state.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <unordered_map>

#include "datahub_fdw/stream/page.hpp"
#include "datahub_fdw/stream/shard_queue.hpp"

namespace datahub::sync {

// The before and after images that have no partner of the same key beside them.
//
// When a topic is not sharded by primary key, an update can move a row between shards. Here row 1
// moves right and then row 2 moves left:
//
//     shard 0:  B(1)              A(2)
//     shard 1:        A(1)  B(2)
//
// B(1) and A(2) look like an update that changes a key. The A(1) in the other shard shows that
// they are not. This class finds such images among those that have arrived and are not yet in a
// batch.
//
// The first row that moves leaves an after image that does not follow a before image of its key.
// Most streams have no such image, so nothing is indexed by key until one arrives.
//
// Keys are compared as they are on the wire. Each Entry given is a before or an after image.
class UnpairedImages {
public:
    // Pages of a shard must come in order, and be held until their records are forgotten.
    void note(const DecodedPage &page);
    // For each record as it is taken. Returns whether that can change what elsewhere() says.
    bool forget(const Entry &entry) { return count_ > 0 && forget_slowly(entry); }

    // Whether another shard has such an image with the entry's key, no later than `until`.
    bool elsewhere(Operation operation, const Entry &entry, int64_t until) const;

private:
    // The times of one key's images in order, by operation and shard.
    using Times = std::map<std::pair<Operation, int>, std::list<int64_t>>;

    struct Shard {
        std::deque<Entry> images;
        std::optional<std::string> awaited_key; // of the before image that ended its last page
    };

    bool follows_its_before_image(const Entry &after, const Shard &shard) const;
    void index(const Entry &entry);
    void index_all();
    bool forget_slowly(const Entry &entry);

    std::unordered_map<std::string, Times> by_key_;
    std::map<int, Shard> by_shard_;
    size_t count_ = 0;
    bool is_indexed_ = false;
};

class Pairing {
public:
    // `queues` has parents before children. `now` gives the service's clock, if that is known.
    Pairing(std::span<ShardQueue> queues, bool has_pairs, std::chrono::milliseconds timeout,
            std::function<std::optional<int64_t>()> now);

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
    std::vector<ShardQueue *> descendants_of(int shard);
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

// Whether the first unit is a lone before image whose after image is surely among the others.
// With another lone image of the table in between, or at the same time, keys may have been swapped.
bool has_late_partner(std::span<const Unit> units);

} // namespace datahub::sync
