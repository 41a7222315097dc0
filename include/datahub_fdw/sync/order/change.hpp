// The unit of replay: a record, or a pair, which is applied or rejected as one.
#pragma once

#include "datahub_fdw/sync/decode/format.hpp"

namespace datahub::sync {

// A record and its page, which someone else keeps alive.
struct Entry {
    const client::Page *page = nullptr;
    const client::Record *record = nullptr;

    explicit operator bool() const { return record != nullptr; }
    const client::Record *operator->() const { return record; }
};

struct Change {
    Operation operation; // of `first`
    Entry first;
    Entry after; // in a pair

    int shard() const { return first.page->shard; }
    const Entry &last() const { return after ? after : first; }
    int records() const { return after ? 2 : 1; }
};

} // namespace datahub::sync
