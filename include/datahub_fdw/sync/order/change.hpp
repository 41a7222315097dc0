// The unit of replay: a record, or a pair of them, which is applied or rejected as one.
#pragma once

#include "datahub_fdw/sync/decode/decoded_page.hpp"

namespace datahub::sync {

struct Change {
    Entry first;
    // In a pair. A split or merge can put it in another shard than `first`.
    Entry after{};
    // The latest event time in its shard and the shard's ancestors, up to and with this change.
    // MySQL stamps a change with the start of its statement, so the stamps can go back.
    int64_t max_event_time = Event::no_time;

    const Entry &last() const { return after ? after : first; }
    int records() const { return after ? 2 : 1; }
};

// Names a record for longer than its page lives.
struct RecordId {
    int shard;
    client::Position position;

    static RecordId of(const Entry &entry) { return {entry.shard(), entry->position()}; }
    auto operator<=>(const RecordId &) const = default;
};

} // namespace datahub::sync
