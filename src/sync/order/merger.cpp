#include "datahub_fdw/sync/order/merger.hpp"

namespace datahub::sync {
namespace {

// With the client's read-ahead and the rows made from it, this keeps a sync well under 256 MB.
constexpr size_t most_keyed_bytes = 64 << 20;
// Appends are neither sorted nor folded, so more would not make them faster.
constexpr size_t most_appended_bytes = 16 << 20;

// For all shards together, beyond the pages in use.
constexpr size_t most_look_ahead_bytes = 32 << 20;
constexpr int lone_after_image = 2; // a rank

// The next record of a lane, in the order of the merge.
struct Head {
    int64 time;
    int rank;
    Lane *lane;

    auto operator<=>(const Head &) const = default;
};

} // namespace

Merger::Merger(client::Client client, client::TopicReader reader, MergeRules rules,
               std::vector<Lane> lanes, const Positions &positions)
    : client_(std::move(client)), reader_(std::move(reader)), rules_(std::move(rules)),
      lanes_(std::move(lanes))
{
    if (rules_.has_pairs && lanes_.size() > 1 && !rules_.key_fields.empty())
        strays_.emplace(rules_.operations, rules_.key_fields);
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
    horizon_ = INT64_MIN;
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
        return Head{lane->peek()->system_time, rank_of(*lane), lane};
    };
    std::vector<Lane *> ready;
    std::vector<Head> heap;
    // All lanes are looked at again when one runs dry, since its children may begin, and when a
    // stray is taken, since ranks may change.
    while (gather_ready(ready, batch) && !ready.empty()) {
        heap.resize(ready.size());
        std::ranges::transform(ready, heap.begin(), head_of);
        std::ranges::make_heap(heap, std::greater{});
        for (;;) {
            std::ranges::pop_heap(heap, std::greater{});
            const auto [time, rank, lane] = heap.back();
            if (strays_ && rank >= lone_after_image) {
                if (look_beyond(time) == Lane::Sight::Pending)
                    return;
                if (rank_of(*lane) != rank)
                    break;
            }
            took_stray_ = false;
            // A before image that waits holds back all later records: its partner may be among
            // them, and must not come first.
            if (is_full(batch) || !take_change(*lane, batch))
                return;
            if (took_stray_ || lane->state() != Lane::State::Ready)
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
            const std::optional<bool> strangers =
                rules_.operations.read(*next.record) == Operation::AfterImage
                    ? are_strangers(lane, first, next)
                    : true;
            if (!strangers)
                return false;
            is_pair = !*strangers;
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

// Whether the two are halves of different updates. Unset until enough has arrived to tell.
std::optional<bool> Merger::are_strangers(Lane &lane, const Entry &before, const Entry &after)
{
    if (!strays_)
        return false;
    note_strays(lane);
    const int64 until = after->system_time;
    const bool same_key = strays_->same_key(*before.record, *after.record);
    const bool same_time = before->system_time >= until;
    const Lane::Sight sight = same_key && same_time ? Lane::Sight::Clear : look_beyond(until);
    if (sight == Lane::Sight::Pending)
        return std::nullopt;
    // A delete and an insert that lie so far apart lose nothing by being applied apart.
    if (sight == Lane::Sight::TooFar && !same_key && !same_time)
        return true;
    return strays_->elsewhere(Operation::AfterImage, before, until) ||
           (!same_key && strays_->elsewhere(Operation::BeforeImage, after, until));
}

// Brings the strays of all shards up to that time into view.
Lane::Sight Merger::look_beyond(int64 time)
{
    if (time < horizon_)
        return Lane::Sight::Clear;
    Lane::Sight worst = Lane::Sight::Clear;
    int64 horizon = INT64_MAX;
    for (Lane &lane : lanes_) {
        worst = std::max(worst, lane.look_beyond(time, most_look_ahead_bytes / lanes_.size()));
        note_strays(lane);
        if (lane.horizon() > time)
            horizon = std::min(horizon, *lane.horizon());
    }
    if (worst == Lane::Sight::Clear)
        horizon_ = horizon;
    return worst;
}

void Merger::note_strays(Lane &lane)
{
    while (const client::Page *page = strays_ ? lane.next_unseen_page() : nullptr)
        strays_->note(*page);
}

// Among records of one millisecond. An after image at the head of a lane has no partner there, and
// must not overtake its before image in another.
int Merger::rank_of(Lane &lane)
{
    note_strays(lane);
    const Entry head = lane.peek();
    const Operation operation = rules_.operations.read(*head.record);
    if (operation != Operation::AfterImage)
        return operation == Operation::BeforeImage ? 0 : 1;
    return strays_ && strays_->elsewhere(Operation::BeforeImage, head, head->system_time)
               ? lone_after_image + 1
               : lone_after_image;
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
    took_stray_ |= strays_ && strays_->forget(entry);
    lane.pop();
    records_++;
    return entry;
}

bool Merger::is_full(const Batch &batch) const
{
    // Only a pair that is alone may exceed batch_size.
    const size_t next = rules_.has_pairs && records_ > 0 ? 2 : 1;
    return records_ + next > rules_.batch_size ||
           batch.bytes >= (rules_.by_time ? most_keyed_bytes : most_appended_bytes);
}

} // namespace datahub::sync
