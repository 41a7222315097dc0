#pragma once

#include "store/settings.hpp"

#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace datahub::emulator {

using HashKey = unsigned __int128;

// The packed rows of one write. It lives until its last record expires.
using Block = std::shared_ptr<const std::string>;

struct Record {
    int64_t sequence;
    int64_t time;
    const char *data;
    uint32_t size;
    uint32_t version : 10; // of the schema
    uint32_t serial : 22;  // among the records of its sequence

    std::string_view packed_row() const { return {data, size}; }
};

// An offset counts the records of a shard from its birth; several may share a sequence.
struct Position {
    uint64_t offset;
    int64_t sequence;
    int64_t time;
};

// Consecutive records, which stay readable whatever then happens to their shard.
struct Slice {
    uint64_t offset = 0;
    std::vector<Record> records{};
    std::vector<Block> blocks{};
};

struct SliceLimit {
    size_t count = SIZE_MAX;
    size_t bytes = SIZE_MAX;
    bool counts_sequences = false;
    bool whole_sequences = false;
};

class Shard {
public:
    int64_t id = 0;
    std::string state;
    HashKey begin_key = 0;
    HashKey end_key = 0;
    std::vector<int64_t> parents;
    int64_t closed_time = 0; // in seconds
    int64_t created_at = 0;  // stays 0 unless a client made the shard
    bool listed = true;

    bool active() const { return listed && state == "ACTIVE"; }
    bool open() const { return listed && (state == "ACTIVE" || state == "OPENING"); }

    uint64_t first_offset() const { return first_offset_; }
    uint64_t end_offset() const { return first_offset_ + records_.size(); }
    int64_t next_sequence() const { return next_sequence_; }
    int64_t newest_time() const { return newest_time_; }

    // A record that `joins` takes the sequence and time of the one before. Time never goes back.
    const Record &append(const Block &block, std::string_view packed_row, size_t version,
                         int64_t time, bool joins);
    // Whether the shard's rate limits leave room for one more write, which is then counted.
    bool admit_write(size_t bytes);
    void expire_before_time(int64_t time);
    void expire_before_sequence(int64_t sequence);

    Position oldest(const Settings &settings) const;
    Position latest(const Settings &settings) const;
    // Nothing if out of range.
    std::optional<Position> seek_sequence(int64_t sequence, const Settings &settings) const;
    std::optional<Position> seek_time(int64_t time, int64_t now) const;

    Position at(uint64_t offset) const;
    Slice slice(uint64_t offset, const SliceLimit &limit) const;

private:
    struct BlockUse {
        uint64_t end_offset;
        Block block;
    };

    uint64_t first_with(int64_t Record::*key, int64_t value) const;
    void expire_before_offset(uint64_t offset);

    std::deque<Record> records_;
    std::deque<BlockUse> blocks_;
    uint64_t first_offset_ = 0;
    int64_t next_sequence_ = 0;
    int64_t newest_time_ = 0;

    std::chrono::steady_clock::time_point second_start_;
    size_t second_writes_ = 0;
    size_t second_bytes_ = 0;
};

} // namespace datahub::emulator
