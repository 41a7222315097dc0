// Chooses how much a feed asks for, so that its pages fit its share of the memory.
#pragma once

#include "datahub_fdw/client/read/read_context.hpp"
#include "datahub_fdw/client/read/sequencer.hpp"

namespace datahub::client {

class PageSizer {
public:
    explicit PageSizer(ReadContext &context);

    // What a page should take.
    size_t target_bytes() const;
    // Sets the limit and max_bytes.
    void size(ReadRequest &request, const Sequencer &sequencer) const;

    // `behind` says that the shard is known to have more.
    void note_reply(const ReadRequest &request, const ReadReply &reply, bool behind);
    // Tells whether a smaller read may get further.
    bool note_failure(const ReadRequest &request, const Error &error);

private:
    ReadContext &context_;
    size_t entry_bytes_ = 0;
    size_t ceiling_ = limits::read_records; // keeps clear of a record that cannot be decoded
    size_t next_at_most_ = limits::read_records;
    size_t modest_limit_ = limits::read_records; // while the caller may want only a few
};

} // namespace datahub::client
