#include "datahub_fdw/sync/merger.hpp"

namespace datahub::sync {
namespace {

// With the client's read-ahead and the rows made from it, this keeps a sync well under 256 MB.
constexpr size_t most_batch_bytes = 32 << 20;

// The next record of a lane, in the order of the merge.
struct Head {
    int64 time;
    int rank;
    Lane *lane;

    auto operator<=>(const Head &) const = default;
};

// An after image at the head of a lane has no partner there. If its key has come from another
// shard, the before image is in that one, perhaps behind other records of the same millisecond.
int rank_of(Operation operation)
{
    return operation == Operation::BeforeImage ? 0 : operation == Operation::AfterImage ? 2 : 1;
}

bool same_cells(const client::Record &a, const client::Record &b, const std::vector<size_t> &fields)
{
    return std::ranges::all_of(fields, [&](size_t field) {
        client::CellScratch left;
        client::CellScratch right;
        return cell_text(a.cell(field), left) == cell_text(b.cell(field), right);
    });
}

} // namespace

Merger::Merger(client::Client client, client::TopicReader reader, MergeRules rules,
               std::vector<Lane> lanes, const Positions &positions)
    : client_(std::move(client)), reader_(std::move(reader)), rules_(std::move(rules)),
      lanes_(std::move(lanes))
{
    note_finished(positions);
}

void Merger::note_finished(const Positions &positions)
{
    for (const auto &[shard, position] : positions)
        if (position.finished)
            finished_.insert(shard);
}

Batch Merger::next_batch()
{
    Batch batch;
    held_.assign(lanes_.size(), nullptr);
    records_ = 0;
    failed_ = nullptr;
    recheck_ = Lane::Clock::time_point::max();
    if (rules_.by_time)
        merge_by_time(batch);
    else
        concatenate(batch);
    return batch;
}

// Lists the lanes that have a record, opening those whose parents are finished.
// Returns false if another may yet turn out to have an earlier one.
bool Merger::gather_ready(std::vector<Lane *> &ready, Batch &batch)
{
    bool complete = true;
    awaits_parent_ = false;
    ready.clear();
    for (Lane &lane : lanes_) {
        switch (lane.state()) {
        case Lane::State::Unopened:
            if (std::ranges::includes(finished_, lane.ancestors())) {
                lane.open(reader_, !rules_.has_pairs);
                complete = false;
            } else {
                awaits_parent_ = true;
            }
            break;
        case Lane::State::Ready:
            ready.push_back(&lane);
            break;
        case Lane::State::Failed:
            failed_ = &lane;
            [[fallthrough]];
        case Lane::State::Fetching:
            complete = false;
            break;
        case Lane::State::Finished:
            if (finished_.insert(lane.shard()).second)
                batch.finished.push_back(lane.shard());
            break;
        case Lane::State::Idle:
            break;
        }
    }
    idle_ = complete && ready.empty();
    return complete;
}

void Merger::merge_by_time(Batch &batch)
{
    auto head_of = [&](Lane *lane) {
        const client::Record &record = *lane->peek().record;
        return Head{record.system_time, rank_of(rules_.operations.read(record)), lane};
    };
    std::vector<Lane *> ready;
    std::vector<Head> heap;
    // Whenever a lane runs dry all are looked at again, since its children may begin.
    while (gather_ready(ready, batch) && !ready.empty()) {
        heap.resize(ready.size());
        std::ranges::transform(ready, heap.begin(), head_of);
        std::ranges::make_heap(heap, std::greater{});
        for (;;) {
            std::ranges::pop_heap(heap, std::greater{});
            Lane *lane = heap.back().lane;
            // A before image that waits holds back all later records: its partner may be among
            // them, and must not come first.
            if (is_full(batch) || !take_change(*lane, batch))
                return;
            if (lane->state() != Lane::State::Ready)
                break;
            heap.back() = head_of(lane);
            std::ranges::push_heap(heap, std::greater{});
        }
    }
}

void Merger::concatenate(Batch &batch)
{
    std::vector<Lane *> ready;
    for (gather_ready(ready, batch); !ready.empty() && !is_full(batch);
         gather_ready(ready, batch)) {
        Lane &lane = *ready[turn_++ % ready.size()];
        for (size_t left = lane.page_rest().size();
             left > 0 && !is_full(batch) && lane.state() == Lane::State::Ready; left--)
            take_change(lane, batch);
    }
}

// Returns false for a before image whose partner may still come.
bool Merger::take_change(Lane &lane, Batch &batch)
{
    const Entry first = lane.peek();
    const Operation operation = rules_.operations.read(*first.record);
    bool is_pair = false;
    if (operation == Operation::BeforeImage) {
        if (const Entry next = lane.peek(1)) {
            is_pair = rules_.operations.read(*next.record) == Operation::AfterImage &&
                      !partner_is_elsewhere(lane, first, next->system_time);
        } else if (!lane.partner_overdue(patience_for(first), recheck_)) {
            if (lane.has_failed())
                failed_ = &lane;
            return false;
        }
    }
    Change &change = batch.changes.emplace_back(Change{operation, take_record(lane, batch), {}});
    if (is_pair)
        change.after = take_record(lane, batch);
    return true;
}

// By the service's clock, which stamped the record.
std::chrono::milliseconds Merger::patience_for(const Entry &before) const
{
    const int64 now = client_.server_time_ms().value_or(before->system_time);
    const std::chrono::milliseconds age(now > before->system_time ? now - before->system_time : 0);
    return rules_.pair_timeout - std::min(age, rules_.pair_timeout);
}

// When rows move between shards, a before image can be followed by the after image of another,
// later update. To take those for a pair would apply that update ahead of its time.
bool Merger::partner_is_elsewhere(const Lane &lane, const Entry &before, int64 until)
{
    if (before->system_time >= until || rules_.key_fields.empty())
        return false;
    for (Lane &other : lanes_) {
        if (&other == &lane || !other.peek())
            continue;
        Operation previous = Operation::Write;
        for (const client::Record &record : other.page_rest()) {
            if (record.system_time >= until)
                break;
            const Operation operation = rules_.operations.read(record);
            if (operation == Operation::AfterImage && previous != Operation::BeforeImage &&
                same_cells(record, *before.record, rules_.key_fields))
                return true;
            previous = operation;
        }
    }
    return false;
}

Entry Merger::take_record(Lane &lane, Batch &batch)
{
    const Entry entry = lane.peek();
    if (std::exchange(held_[&lane - lanes_.data()], entry.page) != entry.page) {
        batch.pages.push_back(lane.page());
        // The lanes hold a page each in any case.
        if (lane.page_rest().size() == entry.page->records().size())
            batch.bytes += entry.page->bytes();
    }
    prefetcher_.look_past(*entry.page, *entry.record);
    lane.pop();
    records_++;
    return entry;
}

bool Merger::is_full(const Batch &batch) const
{
    // Only a pair that is alone may exceed batch_size.
    const size_t next = rules_.has_pairs && records_ > 0 ? 2 : 1;
    return records_ + next > rules_.batch_size || batch.bytes >= most_batch_bytes;
}

} // namespace datahub::sync
