#include "datahub_fdw/sync/run/pass_loop.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/sync/catalog/skips.hpp"
#include "datahub_fdw/sync/run/reconcile.hpp"

extern "C" {
#include "utils/timestamp.h"
}

namespace datahub::sync {
namespace {

using namespace std::chrono_literals;

// How often an idle sync looks at the catalogs, and at the positions of other workers' shards.
constexpr auto review_interval = 1s;
// How often a follower lists the shards. Nothing else shows that a topic was extended.
constexpr auto listing_interval = 5s;
// The same while a split or merge is in progress.
constexpr auto eager_listing_interval = 250ms;
// A transaction that continues a batch is likely to be short too, so it looks at few changes.
constexpr size_t most_changes_to_continue = 8192;

client::ReadOptions read_options(const Run &run, const SyncConfig &config)
{
    client::ReadOptions options = config.source.read_options;
    options.memory_budget = std::min(options.memory_budget, run.most_read_ahead);
    options.follow = true;
    options.mark_sequence_ends = true;
    return options;
}

client::PagePreparer decoding_with(std::shared_ptr<Decoder> decoder)
{
    return [decoder = std::move(decoder)](client::PagePtr page, size_t first, size_t most_bytes) {
        return std::make_shared<const DecodedPage>(std::move(page), *decoder, first, most_bytes);
    };
}

Entry first_in_shard(std::span<const Change> changes, int shard)
{
    for (const Change &change : changes)
        for (const Entry &entry : {change.first, change.after})
            if (entry && entry.shard() == shard)
                return entry;
    return {};
}

} // namespace

PassLoop::PassLoop(Run &run, SyncConfig config, client::Client client, client::TopicSurvey survey,
                   std::unique_ptr<Decoder> decoder, MergeRules rules)
    : run_(run), config_(std::move(config)), client_(std::move(client)), survey_(std::move(survey)),
      topic_reader_(client_, config_.source.topic, survey_.topic, read_options(run, config_),
                    decoding_with(std::move(decoder))),
      next_listing_(Clock::now() + listing_interval), next_review_(Clock::now() + review_interval)
{
    if (!run.memory || run.memory->resets != config_.sync.resets) {
        run.memory = {config_.sync.resets};
        for (const client::ShardExtent &extent : survey_.shards)
            run.memory->cut_offs[extent.shard.id] = extent.end_sequence;
    }
    const Positions positions = load_positions(run.id);
    std::erase_if(run.memory->postponed, [&](const RecordId &record) {
        return record.position < positions.at(record.shard).next;
    });
    std::vector<ShardQueue> queues = make_queues(positions, rules.has_pairs);
    merger_.emplace(
        std::move(queues), std::move(rules),
        MergeHooks{[this] { return client_.server_time_ms(); }, pg::check_for_interrupts},
        run.memory->postponed);
    positions_are_unmoved(positions);
}

std::vector<ShardQueue> PassLoop::make_queues(const Positions &positions, bool has_pairs)
{
    auto may_end_with_our_image = [&](int shard) {
        return has_pairs && run_.shards.has(shard) && !positions.at(shard).finished;
    };
    std::map<int, std::set<int>> ancestors = ancestors_by_shard(survey_);
    std::vector<ShardQueue> queues;
    for (const client::ShardExtent &extent : survey_.shards) {
        const int shard = extent.shard.id;
        const auto position = positions.find(shard);
        const bool borrowed = !run_.shards.has(shard);
        if (borrowed &&
            (position == positions.end() || position->second.next != client::Position{} ||
             std::ranges::none_of(ancestors[shard], may_end_with_our_image)))
            continue;
        // A shard that was born after the cut-offs were taken gets 0.
        const auto cut_off =
            run_.follows ? std::nullopt : std::optional(run_.memory->cut_offs[shard]);
        // The end of a pair may be published after the survey.
        const auto until =
            cut_off && !has_pairs ? std::optional(extent.end_sequence) : std::nullopt;
        ShardReader &reader =
            readers_
                .try_emplace(shard, topic_reader_, positions.at(shard), extent.end_sequence, until)
                .first->second;
        const bool finished = reader.stored.finished;
        queues.emplace_back(
            ShardOutline{.shard = shard,
                         .ancestors = std::move(ancestors[shard]),
                         .start = reader.stored.next,
                         .end_sequence = finished ? 0 : extent.end_sequence,
                         .closed = finished || extent.shard.state == client::ShardState::Closed,
                         .cut_off = cut_off,
                         .borrowed = borrowed,
                         .max_event_time = reader.stored.max_event_time.value_or(Event::no_time)},
            reader);
    }
    return queues;
}

std::optional<PassLoop::Clock::time_point> PassLoop::step()
{
    if (run_.follows)
        watch_shards();
    note_ends_seen();
    Work work = unfinished_ ? *std::exchange(unfinished_, std::nullopt)
                            : Work{merger_->next_batch(), Pace(run_.commits())};
    const Batch &batch = work.batch;
    const bool has_new_fields = std::ranges::any_of(batch.pages, [&](const DecodedPagePtr &page) {
        return page->schema->fields.size() > survey_.topic.schema->fields.size();
    });
    if (has_new_fields || (batch.empty() && merger_->needs_survey()))
        run_.verdict = Run::Verdict::NewPass;
    if (!run_.goes_on())
        return std::nullopt;

    if (batch.empty() && merger_->failed_queue() != nullptr) {
        handle_failure(*merger_->failed_queue());
    } else if (batch.empty() && merger_->idle() && !run_.follows) {
        finish();
    } else if (!batch.empty() || Clock::now() >= next_review_) {
        commit(work);
        if (work.done < batch.changes.size())
            unfinished_.emplace(std::move(work));
    } else {
        run_.healthy |= merger_->idle();
        const bool will_list = run_.follows && !listing_.valid();
        return std::min({merger_->recheck_at(), next_review_,
                         will_list ? next_listing_ : Clock::time_point::max()});
    }
    return std::nullopt;
}

int64 PassLoop::backlog() const
{
    int64 sequences = 0;
    for (const auto &[shard, reader] : readers_)
        sequences += std::max<int64>(0, reader.end_sequence() - reader.stored.next.sequence);
    return sequences;
}

void PassLoop::watch_shards()
{
    if (!listing_.valid() && Clock::now() >= next_listing_)
        listing_ = client_.list_shards(config_.source.topic);
    if (!listing_.ready())
        return;
    bool grown = false;
    bool in_flux = false;
    for (const client::Shard &shard : listing_.get()) {
        in_flux |= shard.state == client::ShardState::Unavailable;
        grown |= std::ranges::none_of(
            survey_.shards, [&](const auto &known) { return known.shard.id == shard.id; });
    }
    if (grown && !in_flux)
        run_.verdict = Run::Verdict::NewPass;
    next_listing_ = Clock::now() + (in_flux ? eager_listing_interval : listing_interval);
}

// Advances checked_at to the last time at which the ends of all open shards were seen to be as they
// are stored. Neither a list of shards nor a commit shows that: both go on while reads hang.
void PassLoop::note_ends_seen()
{
    std::optional<int64> oldest;
    for (auto &[shard, reader] : readers_) {
        if (reader.stored.finished || !run_.shards.has(shard))
            continue;
        const int64 seen = reader.end_seen_time();
        if (reader.end_sequence() <= reader.stored.end_sequence)
            reader.stored.end_seen_time = seen;
        oldest = std::min(oldest.value_or(INT64_MAX), reader.stored.end_seen_time.value_or(0));
    }
    if (oldest)
        run_.checked_at = std::max(*run_.checked_at,
                                   TimestampTzPlusMilliseconds(time_t_to_timestamptz(0), *oldest));
}

// Rows, dead letters and positions go into one transaction. With an empty batch this only reviews
// the set-up, and writes nothing.
void PassLoop::commit(Work &work)
{
    const Batch &batch = work.batch;
    std::span changes = std::span(batch.changes).subspan(work.done);
    if (work.done > 0)
        changes = changes.first(std::min(changes.size(), most_changes_to_continue));
    std::optional<StatsRecorder::Applying> timer;
    if (!batch.empty())
        timer.emplace(run_.stats);
    BatchResult result;
    Totals totals;
    run_.transact(config_, [&](PlanCache &plans) {
        const Positions positions = load_positions(run_.id);
        Router router(plans, survey_.topic);
        if (router.merge_rules() != merger_->rules())
            run_.verdict = Run::Verdict::NewPass;
        if (!positions_are_unmoved(positions) || batch.empty())
            return;
        if (run_.commits())
            check_constraints_at_once();
        result = apply_batch(router, work.pace, changes, [&](const Change &change) {
            return is_in_turn(batch, change, positions);
        });
        totals = save_positions(work, result);
    });
    work.done += result.done;
    run_.totals += totals;
    if (result.stop)
        throw pg::Error(*result.stop);
    if (result.postponed)
        postpone(batch.changes[work.done]);

    next_review_ = Clock::now() + review_interval;
    if (!batch.finished.empty())
        next_listing_ = Clock::now();
    run_.healthy |= !batch.empty() && run_.goes_on();
}

// Ends the pass if another runner has been at our shards.
bool PassLoop::positions_are_unmoved(const Positions &positions)
{
    for (const auto &[shard, reader] : readers_)
        if (const auto now = positions.find(shard);
            now == positions.end() || !now->second.same_place(reader.stored))
            run_.verdict = Run::Verdict::NewPass;
    for (const auto &[shard, position] : positions)
        if (position.finished)
            merger_->note_finished(shard);
    return run_.goes_on();
}

Totals PassLoop::save_positions(const Work &work, const BatchResult &result)
{
    const std::span changes = std::span(work.batch.changes).subspan(work.done);
    std::map<int, ShardReader::Progress> by_shard;
    auto recent = by_shard.end();
    auto for_records = [&](const Change &change, auto note) {
        for (const Entry &entry : {change.first, change.after}) {
            if (entry && (recent == by_shard.end() || recent->first != entry.shard()))
                recent = by_shard.try_emplace(entry.shard()).first;
            if (entry)
                note(recent->second, entry);
        }
    };
    for (const Change &change : changes.first(result.done))
        for_records(change, [&](ShardReader::Progress &progress, const Entry &entry) {
            progress.last = entry;
            progress.max_event_time = std::max(progress.max_event_time, change.max_event_time);
            progress.counts.records++;
        });
    for (const Change *change : result.rejected)
        for_records(*change, [](ShardReader::Progress &progress, const Entry &) {
            progress.counts += {.records = -1, .rejected = 1};
        });
    // If the batch goes on, the shards that have not moved can wait for a later transaction.
    const bool goes_on = result.done < changes.size() && !result.stop && !result.postponed;
    if (goes_on) {
        for (auto &[shard, progress] : by_shard)
            progress.unread = first_in_shard(changes.subspan(result.done), shard);
    } else {
        for (const Change &change : changes.subspan(result.done))
            for_records(change, [](ShardReader::Progress &progress, const Entry &entry) {
                progress.unread = progress.unread ? progress.unread : entry;
            });
        for (const int shard : work.batch.finished)
            by_shard[shard].finished = result.done == changes.size();
    }

    Totals totals{.transactions = result.done > 0 ? 1 : 0};
    for (ShardQueue &queue : merger_->queues()) {
        const auto found = by_shard.find(queue.shard());
        if (found == by_shard.end())
            continue;
        ShardReader::Progress &progress = found->second;
        progress.unread = progress.unread ? progress.unread : queue.peek();
        readers_.at(queue.shard()).save(run_.id, progress, survey_.topic.lifecycle_days);
        totals += progress.counts;
    }
    if (result.has_skips)
        delete_passed_skips(run_.id);
    return totals;
}

// The merge does not wait for idle shards, so a change can overtake an earlier one that we have not
// heard of. It cannot if it was known before this pass's survey, which then covers all earlier
// ones.
bool PassLoop::is_in_turn(const Batch &batch, const Change &change, const Positions &positions)
{
    if (!merger_->rules().by_time || survey_.shards.size() == 1)
        return true;
    const Entry &entry = change.first;
    if (!run_.memory->postponed.contains(RecordId::of(entry)) &&
        (change.last()->sequence >= run_.memory->earlier_ends[change.last().shard()] ||
         has_tie(batch, change)))
        return false;

    // Of two workers that wait at the same millisecond, that of the lower shard goes first.
    for (const client::ShardExtent &extent : survey_.shards) {
        const int shard = extent.shard.id;
        const auto other = positions.find(shard);
        if (run_.shards.has(shard) || extent.oldest_time > entry->system_time ||
            (other != positions.end() && other->second.next.sequence >= extent.end_sequence))
            continue;
        if (other == positions.end() || std::pair(other->second.unread_time.value_or(0), shard) <
                                            std::pair(entry->system_time, entry.shard()))
            return false;
    }
    return true;
}

// Whether another shard has a record of the same millisecond that is yet to be applied.
bool PassLoop::has_tie(const Batch &batch, const Change &change)
{
    const std::pair own(change.first->system_time, change.first.shard());
    auto ties = [&](const Entry &entry) {
        return entry && entry->system_time <= own.first && entry.shard() != own.second;
    };
    if (last_without_tie_ == own)
        return false;
    const std::span rest(&change + 1, batch.changes.data() + batch.changes.size());
    for (const Change &later : rest) {
        if (ties(later.first))
            return true;
        if (later.first->system_time > own.first)
            break;
    }
    if (std::ranges::any_of(merger_->queues(),
                            [&](ShardQueue &queue) { return ties(queue.peek()); }))
        return true;
    last_without_tie_ = own;
    return false;
}

void PassLoop::postpone(const Change &change)
{
    if (!run_.memory->postponed.insert(RecordId::of(change.first)).second)
        throw pg::Error(ERRCODE_T_R_SERIALIZATION_FAILURE,
                        fmt::format("a record in shard {} waits for earlier ones that another "
                                    "worker has yet to apply",
                                    change.first.shard()))
            .hint("If this lasts, look at the other shards in datahub.shard_status.");
    for (const auto &[shard, reader] : readers_)
        run_.memory->earlier_ends[shard] = reader.end_sequence();
    run_.verdict = Run::Verdict::NewPass;
}

void PassLoop::handle_failure(const ShardQueue &queue)
{
    using enum client::ErrorKind;
    const client::Error &failure = *queue.failure();
    if (failure.kind() != Gap && failure.kind() != PastEnd && failure.kind() != TopicRecreated)
        throw client::Error(failure);

    int64 lost = 0;
    run_.transact(config_, [&](PlanCache &) {
        if (failure.kind() != Gap)
            throw pg::Error(failure).hint(reset_hint(config_.sync));
        ShardPosition position = readers_.at(queue.shard()).stored;
        if (positions_are_unmoved(load_positions(run_.id)))
            lost = pass_gap(config_, position, failure.oldest_sequence(),
                            survey_.topic.lifecycle_days);
        run_.verdict = Run::Verdict::NewPass;
    });
    run_.totals.lost += lost;
}

void PassLoop::finish()
{
    if (merger_->awaits_parent())
        throw client::Error(client::ErrorKind::ShardUnavailable,
                            "a shard has records, but its parent is not closed yet", "",
                            "A split or merge is in progress. Try again.");
    run_.verdict = Run::Verdict::Quit;
}

} // namespace datahub::sync
