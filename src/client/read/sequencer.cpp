#include "datahub_fdw/client/read/sequencer.hpp"

#include <algorithm>
#include <cassert>

#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/limits.hpp"

namespace datahub::client {

Sequencer::Sequencer(Position from, std::optional<int64_t> until_sequence,
                     std::optional<int64_t> previous_time)
    : next_{std::clamp<int64_t>(from.sequence, 0, limits::sequence), from.batch_index},
      until_(until_sequence), previous_time_(previous_time), sequences_shared_(from.batch_index > 1)
{
}

uint32_t Sequencer::records_to_skip() const
{
    if (!cursor_last_)
        return next_.batch_index;
    const bool inside = cursor_last_->sequence == next_.sequence && *cursor_last_ < next_;
    return inside ? next_.batch_index - cursor_last_->batch_index - 1 : 0;
}

bool Sequencer::adrift() const
{
    return wanted().batch_index > 0 && (!cursor_last_ || cursor_last_->sequence < next_.sequence);
}

void Sequencer::restart()
{
    cursor_last_.reset();
    cursor_ended_ = false;
}

void Sequencer::number(std::span<Record> records, bool whole) const
{
    const bool continues = !whole && cursor_last_ && cursor_last_->sequence == records[0].sequence;
    uint32_t index = continues ? cursor_last_->batch_index + 1 : 0;
    for (size_t i = 0; i < records.size(); ++i) {
        if (index >= limits::batch_records)
            fail_limit("records in a batch", limits::batch_records);
        Record &record = records[i];
        record.batch_index = index;
        record.ends_sequence =
            i + 1 < records.size() ? records[i + 1].sequence != record.sequence : whole;
        index = record.ends_sequence ? 0 : index + 1;
    }
}

Sequencer::Verdict Sequencer::judge(std::span<Record> records, bool whole) const
{
    assert(!records.empty());
    Verdict verdict;
    verdict.ambiguous =
        !whole && cursor_ended_ && cursor_last_ && cursor_last_->sequence == records[0].sequence;
    number(records, whole);
    verdict.moved = !cursor_last_ || records.back().position() > *cursor_last_;

    // The latest sequence that may come next without a loss.
    int64_t expected = adrift() ? next_.sequence : known_end();
    size_t first = 0;
    for (; first < records.size() && records[first].position() < next_; ++first) {
        if (records[first].sequence != known_end() - 1)
            continue;
        expected = known_end();
        verdict.newer_than_known |= previous_time_ && records[first].system_time > *previous_time_;
    }

    size_t end = first;
    for (; end < records.size(); ++end) {
        const int64_t sequence = records[end].sequence;
        verdict.reaches_until = until_ && std::min(sequence, expected) >= *until_;
        if (!verdict.reaches_until && sequence > expected)
            verdict.gap = Gap{expected, sequence};
        if (verdict.reaches_until || verdict.gap)
            break;
        expected = sequence + 1;
    }
    verdict.fresh = records.subspan(first, end - first);
    return verdict;
}

void Sequencer::accept(std::span<const Record> records, const Verdict &verdict)
{
    if (verdict.moved) {
        cursor_last_ = records.back().position();
        cursor_ended_ = false;
    }
    sequences_shared_ |= std::any_of(records.begin(), records.end(),
                                     [](const Record &record) { return record.batch_index > 0; });
    if (!verdict.fresh.empty()) {
        const Record &last = verdict.fresh.back();
        next_ = {last.sequence, last.batch_index + 1};
        complete_ = last.ends_sequence;
        previous_time_ = last.system_time;
    } else if (next_.batch_index > 0) {
        const auto ends_ours = [&](const Record &record) {
            return record.sequence == next_.sequence && record.ends_sequence;
        };
        complete_ |=
            verdict.reaches_until || std::any_of(records.begin(), records.end(), ends_ours);
    }
}

void Sequencer::reach_end()
{
    complete_ = next_.batch_index > 0;
    cursor_ended_ = true;
}

} // namespace datahub::client
