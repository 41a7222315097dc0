// Records on their way to topics, kept in order in a temporary file.
#pragma once

#include "datahub_fdw/client/write/outbox.hpp"
#include "datahub_fdw/pg/postgres.hpp"

extern "C" {
#include "storage/fd.h"
}

namespace datahub::fdw {

// The file belongs to the top transaction, whose abort closes it. A small spool needs none.
//
// It is not a BufFile, which cannot be truncated, and which after a failed write (as for
// temp_file_limit) repeats that write before it will seek back to a savepoint.
class Spool {
public:
    int64 size() const { return file_size_ + std::ssize(tail_); }

    // If this throws, the spool must be truncated to an earlier size before it is used again.
    void append(uint32 destination, const client::OutgoingRecord &record);
    // Takes an earlier size().
    void truncate(int64 size) noexcept;
    // Must be called before the transaction commits.
    void close();

    // Goes once through a spool that no longer changes.
    class Reader {
    public:
        explicit Reader(const Spool &spool) : spool_(&spool) {}

        // Moves to the next record, and returns its destination.
        std::optional<uint32> next();
        // The result lasts until the next call.
        client::OutgoingRecord record();

    private:
        std::string_view take(size_t bytes);

        const Spool *spool_;
        int64 offset_ = 0;
        std::string window_; // a part of the file
        int64 window_offset_ = 0;
        std::string_view encoded_;
        std::vector<client::Cell> cells_;
        std::vector<client::Attribute> attributes_;
    };

private:
    void spill();

    std::optional<File> file_;
    int64 file_size_ = 0;
    std::string tail_; // whole records, which follow those in the file
};

} // namespace datahub::fdw
