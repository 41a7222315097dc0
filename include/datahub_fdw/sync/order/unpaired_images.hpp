// When a topic is not sharded by primary key, an update can move a row between shards: its before
// image goes to one and its after image to another. A shard may then hold a before image followed
// by the after image of some other update, which only looks like a pair.
//
// A stray is an image that has no partner of the same key beside it. This keeps track of those
// that have arrived and are not yet in a batch. Most streams have next to none.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "datahub_fdw/sync/order/change.hpp"

namespace datahub::sync {

// Keys are compared as they are on the wire.
class Strays {
public:
    Strays(OperationReader operations, std::vector<size_t> key_fields)
        : operations_(operations), key_fields_(std::move(key_fields))
    {
    }

    // Pages of a shard must come in order, and be held until their records are forgotten.
    void note(const client::Page &page);
    // For each record as it is taken. Returns whether it was a stray.
    bool forget(const Entry &entry) { return !by_key_.empty() && forget_slowly(entry); }

    // Whether another shard has a stray of that kind with the entry's key, no later than `until`.
    bool elsewhere(Operation operation, const Entry &entry, int64 until) const;

    bool same_key(const client::Record &a, const client::Record &b) const;

private:
    struct Stray {
        Entry entry;
        Operation operation;
    };

    bool forget_slowly(const Entry &entry);
    size_t hash(const client::Record &record) const;

    OperationReader operations_;
    std::vector<size_t> key_fields_;
    std::unordered_multimap<size_t, Stray> by_key_;
    std::map<int, std::deque<const client::Record *>> by_shard_;
};

} // namespace datahub::sync
