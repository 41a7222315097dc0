// Decoding replies to reads, in all formats. Cells point into the reply.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "datahub_fdw/client/codec/page_buffer.hpp"

namespace datahub::client {

struct ReadReply {
    std::shared_ptr<PageBuffer> page; // may be empty; batch_index and ends_sequence are not set
    std::string next_cursor;
    size_t entries = 0; // what the limit counts: records, or batches
    std::optional<int64_t> stated_entries;
    // -1 if unknown.
    int64_t start_sequence = -1;
    int64_t latest_sequence = -1;
    int64_t latest_time = -1;
};

// Throws BadReply, StaleSchema, Unsupported, LimitExceeded, and TooLarge if the page would take
// more than `max_bytes`.
ReadReply decode_read_reply(Protocol format, Bytes body, const CellMap &cell_map, size_t max_bytes);

// Adds the records of one batch, which the page already keeps.
void decode_batch(std::string_view bytes, const CellMap &cell_map, PageBuffer &page);

[[noreturn]] void fail_extra_values(size_t expected);

} // namespace datahub::client
