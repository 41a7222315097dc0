#include <algorithm>
#include <climits>
#include <utility>

#include "datahub_fdw/sync/order/merger.hpp"

namespace datahub::sync {
namespace {

using State = ShardQueue::State;

// With the client's read-ahead and the rows made from it, this keeps a sync well under 256 MB.
constexpr size_t most_keyed_bytes = 64 << 20;
// Appends are neither sorted nor folded, so more would not make them faster.
constexpr size_t most_appended_bytes = 16 << 20;

// The next record of a queue, in the order of the merge.
struct Head {
    int64_t time;
    int rank;
    ShardQueue *queue;

    auto operator<=>(const Head &) const = default;
};

} // namespace

Merger::Merger(std::vector<ShardQueue> queues, MergeRules rules, MergeHooks hooks,
               std::set<RecordId> postponed)
    : queues_(std::move(queues)), rules_(std::move(rules)), hooks_(std::move(hooks)),
      postponed_(std::move(postponed)), pairing_(queues_, rules_.has_pairs, rules_.key_fields,
                                                 rules_.pair_timeout, hooks_.service_time)
{
}

Batch Merger::next_batch()
{
    last_pages_.assign(queues_.size(), nullptr);
    // A batch is usually as long as the one before.
    batch_.changes.reserve(std::exchange(records_, 0));
    tables_.clear();
    failed_ = nullptr;
    pairing_.begin_batch();
    if (rules_.by_time)
        merge_by_time();
    else
        concatenate();
    return std::exchange(batch_, {});
}

// Lists the queues that have a record, opening those whose ancestors are finished.
// Returns false if another may yet turn out to have an earlier one.
bool Merger::gather_ready(std::vector<ShardQueue *> &ready)
{
    hooks_.check_for_interrupts();
    // A record that comes before one that a catch-up must apply is applied too.
    const bool stop_at_cut_offs =
        !rules_.by_time ||
        (!pairing_.is_carrying() && std::ranges::all_of(queues_, &ShardQueue::reached_cut_off));
    bool complete = true;
    awaits_parent_ = false;
    ready.clear();
    for (ShardQueue &queue : queues_) {
        const State state = queue.outline().borrowed ? State::Idle : queue.state();
        if (state == State::Finished && finished_.insert(queue.shard()).second)
            batch_.finished.push_back(queue.shard());
        if (state == State::Finished || state == State::Idle ||
            (stop_at_cut_offs && queue.reached_cut_off()))
            continue;
        if (state == State::Ready) {
            ready.push_back(&queue);
        } else if (!std::ranges::includes(finished_, queue.outline().ancestors)) {
            awaits_parent_ = true;
        } else {
            queue.open();
            complete = false;
            failed_ = state == State::Failed ? &queue : failed_;
        }
    }
    idle_ = complete && ready.empty();
    return complete;
}

void Merger::merge_by_time()
{
    auto head_of = [&](ShardQueue *queue) {
        return Head{queue->peek()->system_time, rank_of(*queue), queue};
    };
    std::vector<ShardQueue *> ready;
    std::vector<Head> heap;
    while (gather_ready(ready) && !is_full()) {
        if (const auto release = pairing_.release_overdue(finished_)) {
            add(*release);
            continue;
        }
        if (ready.empty())
            return;
        heap.resize(ready.size());
        std::ranges::transform(ready, heap.begin(), head_of);
        std::ranges::make_heap(heap, std::greater{});
        // When a queue runs dry its children may begin, so all are looked at again.
        for (heads_changed_ = false;;) {
            std::ranges::pop_heap(heap, std::greater{});
            const auto [time, rank, queue] = heap.back();
            if (rank >= Pairing::lone_after_image) {
                if (pairing_.look_beyond(time) == ShardQueue::Lookahead::Pending)
                    return;
                if (rank_of(*queue) != rank)
                    break;
            }
            // A before image that waits holds back all later records: its partner may be among
            // them, and must not come first.
            if (is_full() || !take_change(*queue))
                return;
            if (heads_changed_ || queue->state() != State::Ready || queue->reached_cut_off())
                break;
            heap.back() = head_of(queue);
            std::ranges::push_heap(heap, std::greater{});
        }
    }
}

// Takes a page from each queue in turn.
void Merger::concatenate()
{
    std::vector<ShardQueue *> ready;
    for (gather_ready(ready); !ready.empty() && !is_full(); gather_ready(ready)) {
        ShardQueue &queue = *ready[turn_++ % ready.size()];
        const Entry first = queue.peek();
        // Expiry can put even the first record past the cut-off. Only taking it shows that.
        const size_t count =
            std::clamp<size_t>(queue.wanted_in_page(), 1, rules_.batch_size - records_);
        keep_page(queue);
        for (size_t i = 0; i < count; i++)
            batch_.changes.emplace_back().first = {first.page, first.index + i};
        queue.pop(count);
        records_ += count;
    }
}

int Merger::rank_of(ShardQueue &queue)
{
    const bool is_postponed =
        !postponed_.empty() && postponed_.contains(RecordId::of(queue.peek()));
    return is_postponed ? INT_MAX : pairing_.rank_of(queue);
}

// Returns false if it must wait for more records.
bool Merger::take_change(ShardQueue &queue)
{
    using enum Pairing::Verdict;
    const Pairing::Verdict verdict =
        queue.peek().is(Operation::BeforeImage) ? pairing_.find_partner(queue) : Alone;
    if (verdict == Carry && !queue.outline().closed)
        needs_survey_ = true;
    bool wait = verdict == Wait || needs_survey_;
    if (pairing_.is_carrying() && !wait) {
        heads_changed_ = true;
        if (const auto release = pairing_.release_before(queue, wait)) {
            add(*release);
            return true;
        }
    }
    if (wait)
        return false;

    if (verdict == Carry) {
        pairing_.carry(queue);
        pairing_.forget(queue, queue.peek());
        queue.pop();
        finished_.insert(queue.shard());
        return true;
    }
    Change &change = batch_.changes.emplace_back();
    change.first = take_record(queue);
    if (verdict == Pair)
        change.after = take_record(queue);
    note_event_time(change, queue);
    return true;
}

void Merger::add(const Pairing::Release &release)
{
    batch_.pages.push_back(release.image.page);
    batch_.finished.push_back(release.image.before.shard());
    records_++;
    batch_.changes.push_back(
        {release.image.before, release.partner ? take_record(*release.partner) : Entry{}});
    if (release.partner != nullptr)
        note_event_time(batch_.changes.back(), *release.partner);
}

void Merger::note_event_time(Change &change, ShardQueue &queue)
{
    if (queue.outline().max_event_time == Event::no_time)
        for (const ShardQueue &other : queues_)
            if (queue.outline().ancestors.contains(other.shard()))
                queue.note_event_time(other.outline().max_event_time);
    const std::span<const Event> events = change.last().events();
    // Any time but no_time says that the ancestors have been asked.
    change.max_event_time =
        queue.note_event_time(events.empty() ? 0 : std::max<int64_t>(events.back().time, 0));
}

// Makes the batch hold the page of the queue's next record.
inline void Merger::keep_page(ShardQueue &queue)
{
    const Entry entry = queue.peek();
    if (std::exchange(last_pages_[&queue - queues_.data()], entry.page) == entry.page)
        return;
    hooks_.check_for_interrupts();
    batch_.pages.push_back(queue.page());
    // The queues hold a page each in any case.
    if (entry.index == 0)
        batch_.bytes += entry.page->bytes();
}

Entry Merger::take_record(ShardQueue &queue)
{
    const Entry entry = queue.peek();
    keep_page(queue);
    if (rules_.has_pairs)
        heads_changed_ |= pairing_.forget(queue, entry);
    if (rules_.most_tables != SIZE_MAX && !entry.events().empty())
        tables_.insert(entry.events().front().table);
    queue.pop();
    records_++;
    return entry;
}

bool Merger::is_full() const
{
    // Only a pair that is alone may exceed batch_size.
    const size_t next = rules_.has_pairs && records_ > 0 ? 2 : 1;
    return records_ + next > rules_.batch_size || tables_.size() >= rules_.most_tables ||
           batch_.bytes >= (rules_.by_time ? most_keyed_bytes : most_appended_bytes);
}

} // namespace datahub::sync
