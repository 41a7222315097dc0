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
#pragma once

#include <deque>
#include <list>
#include <unordered_map>

#include "datahub_fdw/sync/order/change.hpp"

namespace datahub::sync {

// Keys are compared as they are on the wire. Each Entry given is a before or an after image.
class UnpairedImages {
public:
    explicit UnpairedImages(std::vector<size_t> key_fields) : key_fields_(std::move(key_fields)) {}

    // Pages of a shard must come in order, and be held until their records are forgotten.
    void note(const DecodedPage &page);
    // For each record as it is taken. Returns whether that can change what elsewhere() says.
    bool forget(const Entry &entry) { return count_ > 0 && forget_slowly(entry); }

    // Whether another shard has such an image with the entry's key, no later than `until`.
    bool elsewhere(Operation operation, const Entry &entry, int64_t until) const;

    // These take any record that is one event.
    static bool same_table(const Entry &a, const Entry &b);
    const std::vector<size_t> &key_places(const Entry &entry) const;
    bool same_key(const Entry &a, const Entry &b) const;
    std::string key_of(const Entry &entry) const;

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

    std::vector<size_t> key_fields_;
    std::unordered_map<std::string, Times> by_key_;
    std::map<int, Shard> by_shard_;
    size_t count_ = 0;
    bool is_indexed_ = false;
};

} // namespace datahub::sync
