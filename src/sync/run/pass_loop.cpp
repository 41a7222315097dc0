#include "datahub_fdw/sync/run/pass_loop.hpp"
#include "datahub_fdw/sync/apply/applier.hpp"
#include "datahub_fdw/sync/apply/batch.hpp"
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
// The same while a split or merge is under way.
constexpr auto eager_listing_interval = 250ms;

} // namespace

Streaming::Streaming(Run &run, Basis basis, client::Client client, client::TopicSurvey survey,
                     Merger merger)
    : run_(run), basis_(std::move(basis)), client_(std::move(client)), survey_(std::move(survey)),
      merger_(std::move(merger)), next_listing_(Clock::now() + listing_interval),
      next_review_(Clock::now() + review_interval)
{
}

std::optional<Streaming::Clock::time_point> Streaming::step()
{
    if (run_.follows())
        watch_shards();
    note_ends_seen();
    const Batch batch = merger_.next_batch();
    if (std::ranges::any_of(batch.pages, [&](const client::PagePtr &page) {
            return page->schema->fields.size() > survey_.topic.schema->fields.size();
        }))
        run_.verdict = Run::Verdict::NewPass;
    if (!run_.goes_on())
        return std::nullopt;

    if (batch.empty() && merger_.failed_lane() != nullptr) {
        handle_failure(*merger_.failed_lane());
    } else if (batch.empty() && merger_.idle() && !run_.follows()) {
        finish();
    } else if (!batch.empty() || Clock::now() >= next_review_) {
        commit(batch);
    } else {
        run_.healthy |= merger_.idle();
        const bool will_list = run_.follows() && !listing_.valid();
        return std::min({merger_.recheck_at(), next_review_,
                         will_list ? next_listing_ : Clock::time_point::max()});
    }
    return std::nullopt;
}

int64 Streaming::backlog()
{
    int64 sequences = 0;
    for (const Lane &lane : merger_.lanes())
        sequences += std::max<int64>(0, lane.end_sequence() - lane.stored.next.sequence);
    return sequences;
}

void Streaming::watch_shards()
{
    if (!listing_.valid() && Clock::now() >= next_listing_)
        listing_ = client_.list_shards(basis_.source.topic);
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
void Streaming::note_ends_seen()
{
    std::optional<int64> oldest;
    for (Lane &lane : merger_.lanes()) {
        if (lane.stored.finished)
            continue;
        const int64 seen = lane.end_seen_time();
        if (lane.end_sequence() <= lane.stored.end_sequence)
            lane.stored.end_seen_time = seen;
        oldest = std::min(oldest.value_or(INT64_MAX), lane.stored.end_seen_time.value_or(0));
    }
    if (oldest)
        run_.checked_at = std::max(*run_.checked_at,
                                   TimestampTzPlusMilliseconds(time_t_to_timestamptz(0), *oldest));
}

// With an empty batch it only reviews the set-up, and writes nothing.
void Streaming::commit(const Batch &batch)
{
    BatchResult result;
    run_.transact(basis_, [&](const Setup &setup) {
        if (!positions_are_unmoved() || batch.empty())
            return;
        if (run_.commits())
            check_constraints_at_once();
        result = apply_batch(setup, survey_.topic, batch, merger_.lanes());
    });
    run_.totals += result.totals;
    if (result.stop)
        throw pg::Error(*result.stop);

    next_review_ = Clock::now() + review_interval;
    if (!batch.finished.empty())
        next_listing_ = Clock::now();
    run_.healthy |= !batch.empty() && run_.goes_on();
}

// Ends the pass if another runner has been at our shards.
bool Streaming::positions_are_unmoved()
{
    const Positions positions = load_positions(run_.id);
    for (const Lane &lane : merger_.lanes())
        if (const auto now = positions.find(lane.shard());
            now == positions.end() || !now->second.same_place(lane.stored))
            run_.verdict = Run::Verdict::NewPass;
    merger_.note_finished(positions);
    return run_.goes_on();
}

void Streaming::handle_failure(const Lane &lane)
{
    using enum client::ErrorKind;
    const client::ErrorKind kind = lane.failure().kind();
    if (kind != Gap && kind != PastEnd && kind != TopicRecreated)
        throw client::Error(lane.failure());

    int64 lost = 0;
    run_.transact(basis_, [&](const Setup &setup) {
        if (kind != Gap)
            throw pg::Error(lane.failure()).hint(reset_hint(setup.sync));
        ShardPosition position = lane.stored;
        if (positions_are_unmoved())
            lost = pass_gap(setup, position, lane.failure().oldest_sequence(),
                            survey_.topic.lifecycle_days);
        run_.verdict = Run::Verdict::NewPass;
    });
    run_.totals.lost += lost;
}

void Streaming::finish()
{
    if (merger_.awaits_parent())
        throw client::Error(client::ErrorKind::ShardUnavailable,
                            "a shard has records, but its parent is not closed yet", "",
                            "A split or merge is under way. Try again.");
    run_.verdict = Run::Verdict::Quit;
}

} // namespace datahub::sync
