// Keeps a feed's place: which records of a page are new, and whether any are missing.
#pragma once

#include <optional>
#include <span>

#include "datahub_fdw/client/page.hpp"

namespace datahub::client {

class Sequencer {
public:
    // Missing sequences.
    struct Gap {
        int64_t first = 0;
        int64_t end = 0;

        bool operator==(const Gap &) const = default;
    };

    struct Verdict {
        std::span<Record> fresh;       // new, consecutive, and before until_sequence
        std::optional<Gap> gap;        // that follows them
        bool reaches_until = false;    // the record after them is not wanted
        bool moved = false;            // the page goes further than this cursor had been
        bool ambiguous = false;        // it may be a repeat; only a new cursor can tell
        bool newer_than_known = false; // the record before them is not the one that was read
    };

    Sequencer(Position from, std::optional<int64_t> until_sequence,
              std::optional<int64_t> previous_time);

    // The first record that has not been delivered.
    Position wanted() const { return complete_ ? Position{next_.sequence + 1, 0} : next_; }
    // One past the newest sequence that must exist for wanted() to make sense.
    int64_t known_end() const { return next_.sequence + (next_.batch_index > 0 ? 1 : 0); }
    bool finished() const { return until_ && wanted().sequence >= *until_; }
    std::optional<int64_t> until() const { return until_; }
    bool knows_previous_time() const { return previous_time_.has_value(); }
    bool sequences_shared() const { return sequences_shared_; }
    // How many records the cursor must pass before it reaches wanted(), as far as is known.
    uint32_t records_to_skip() const;
    // The cursor has not yet shown the sequence that the feed is in the middle of.
    bool adrift() const;

    // The following pages come from a new cursor, which is at or before wanted()'s sequence.
    void restart();

    // Numbers the records of a non-empty page, and sets ends_sequence as far as it shows.
    // `whole` says that the page cannot begin or end inside a sequence.
    Verdict judge(std::span<Record> records, bool whole) const;
    // Moves past a page that was judged.
    void accept(std::span<const Record> records, const Verdict &verdict);
    // The cursor is at the end of the shard, so the last sequence has no more records.
    void reach_end();

private:
    void number(std::span<Record> records, bool whole) const;

    Position next_;         // just after the last record delivered, within its sequence
    bool complete_ = false; // that sequence has no more
    std::optional<int64_t> until_;
    std::optional<int64_t> previous_time_;
    std::optional<Position> cursor_last_; // the last record that this cursor gave
    bool cursor_ended_ = false;           // and an empty page came after it
    bool sequences_shared_ = false;
};

} // namespace datahub::client
