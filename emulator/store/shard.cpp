#include "store/shard.hpp"

#include <algorithm>

namespace datahub::emulator {

const Record &Shard::append(const Block &block, std::string_view packed_row, size_t version,
                            int64_t time, bool joins)
{
    // A batch has one schema version.
    joins = joins && !records_.empty() && records_.back().version == version;
    if (!joins) {
        next_sequence_++;
        newest_time_ = std::max(newest_time_, time);
    }
    if (blocks_.empty() || blocks_.back().block != block)
        blocks_.push_back({0, block});
    blocks_.back().end_offset = end_offset() + 1;
    const uint32_t serial = joins ? records_.back().serial + 1 : 0;
    records_.push_back({next_sequence_ - 1, newest_time_, packed_row.data(),
                        static_cast<uint32_t>(packed_row.size()), static_cast<uint32_t>(version),
                        serial});
    return records_.back();
}

bool Shard::admit_write(size_t bytes)
{
    const auto now = std::chrono::steady_clock::now();
    if (now - second_start_ >= std::chrono::seconds(1)) {
        second_start_ = now;
        second_writes_ = second_bytes_ = 0;
    }
    // The first write of a second always passes, or a large one might never.
    if (second_writes_ > 0 && (second_writes_ == limits::shard_writes_a_second ||
                               second_bytes_ + bytes > limits::shard_bytes_a_second))
        return false;
    second_writes_++;
    second_bytes_ += bytes;
    return true;
}

uint64_t Shard::first_with(int64_t Record::*key, int64_t value) const
{
    return first_offset_ + (std::ranges::lower_bound(records_, value, {}, key) - records_.begin());
}

void Shard::expire_before_offset(uint64_t offset)
{
    for (; first_offset_ < offset; first_offset_++)
        records_.pop_front();
    while (!blocks_.empty() && blocks_.front().end_offset <= offset)
        blocks_.pop_front();
}

void Shard::expire_before_time(int64_t time)
{
    if (!records_.empty() && records_.front().time < time)
        expire_before_offset(first_with(&Record::time, time));
}

void Shard::expire_before_sequence(int64_t sequence)
{
    expire_before_offset(first_with(&Record::sequence, sequence));
}

Position Shard::at(uint64_t offset) const
{
    if (offset == end_offset())
        return {offset, next_sequence_, 0};
    const Record &record = records_[offset - first_offset_];
    return {offset, record.sequence, record.time};
}

Position Shard::oldest(const Settings &settings) const
{
    Position position = at(first_offset_);
    if (!records_.empty() || next_sequence_ == 0)
        return position;
    if (settings.expired_sequence == "last")
        position.sequence--;
    else if (settings.expired_sequence != "next")
        position.sequence = settings.expired_sequence == "zero" ? 0 : -1;
    return position;
}

Position Shard::latest(const Settings &settings) const
{
    if (next_sequence_ == 0)
        return {0, settings.empty_latest, 0};
    if (records_.empty())
        return oldest(settings);
    return at(first_with(&Record::sequence, next_sequence_ - 1));
}

std::optional<Position> Shard::seek_sequence(int64_t sequence, const Settings &settings) const
{
    const bool end_allowed = settings.seek_past_newest || next_sequence_ == 0;
    if (sequence < at(first_offset_).sequence || sequence > next_sequence_ ||
        (sequence == next_sequence_ && !end_allowed))
        return std::nullopt;
    return at(first_with(&Record::sequence, sequence));
}

std::optional<Position> Shard::seek_time(int64_t time, int64_t now) const
{
    if (time > std::max(now, newest_time_))
        return std::nullopt;
    return at(first_with(&Record::time, time));
}

Slice Shard::slice(uint64_t offset, const SliceLimit &limit) const
{
    Slice slice{offset};
    size_t count = 0;
    size_t bytes = 0;
    const auto first = records_.begin() + static_cast<ptrdiff_t>(offset - first_offset_);
    auto record = first;
    for (; record != records_.end(); ++record) {
        const bool begins = record == first || record->serial == 0;
        if ((begins || !limit.whole_sequences) && (count >= limit.count || bytes >= limit.bytes))
            break;
        count += begins || !limit.counts_sequences ? 1 : 0;
        bytes += record->size;
    }
    slice.records.assign(first, record);
    auto use = std::ranges::upper_bound(blocks_, offset, {}, &BlockUse::end_offset);
    for (uint64_t covered = offset; covered < offset + slice.records.size(); ++use) {
        slice.blocks.push_back(use->block);
        covered = use->end_offset;
    }
    return slice;
}

} // namespace datahub::emulator
