// A runner goes through passes. A pass opens (reads the catalogs), surveys the topic, reconciles
// the positions with it, and then streams batches. Whenever anything that it was built on changes
// (a property, the source, the schema, the list of shards, a position) it is simply dropped, with
// what it has read ahead, and the next begins from what is stored.
#include "datahub_fdw/sync/runner.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/sync/applier.hpp"
#include "datahub_fdw/sync/batch.hpp"
#include "datahub_fdw/sync/dead_letters.hpp"
#include "datahub_fdw/sync/new_fields.hpp"
#include "datahub_fdw/sync/reconcile.hpp"
#include "datahub_fdw/sync/start.hpp"

extern "C" {
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/timestamp.h"
}

namespace datahub::sync {
namespace {

using namespace std::chrono_literals;
using Clock = Lane::Clock;
using Outcome = Runner::Step::Outcome;

// How often an idle sync looks at the catalogs, and at the positions of other workers' shards.
constexpr auto review_interval = 1s;
// How often a follower lists the shards. Nothing else shows that a topic was extended.
constexpr auto listing_interval = 5s;
// The same when a shard has ended and its children are due.
constexpr auto eager_listing_interval = 250ms;
// Between passes, so that two runners of one sync, or a topic in flux, cannot make us spin.
constexpr auto pause_between_passes = 20ms;

// What a pass is built on.
struct Basis {
    explicit Basis(const Setup &setup)
        : resets(setup.sync.resets), properties(setup.properties), source(setup.source),
          keyed(setup.keyed())
    {
    }

    bool operator==(const Basis &) const = default;

    int32 resets;
    Properties properties;
    fdw::Source source;
    bool keyed;
};

struct Pass {
    explicit Pass(const Setup &setup) : basis(setup), client(pg::open_client(setup.source.settings))
    {
    }

    Basis basis;
    client::Client client;
    Positions before_survey;
    std::optional<StartAt> start_at; // on the sync's first run

    client::Future<client::TopicSurvey> surveying;
    std::optional<client::TopicSurvey> survey;
    std::optional<StartSearch> start;

    std::optional<Merger> merger;
    client::Future<std::vector<client::Shard>> listing;
    Clock::time_point next_listing;
    Clock::time_point next_review;
};

Runner::Step wait_until(Clock::time_point time)
{
    return {Outcome::Waiting,
            std::max(0ms, std::chrono::ceil<std::chrono::milliseconds>(time - Clock::now()))};
}

} // namespace

class Runner::State {
public:
    State(SyncId id, Goal goal, Share share, Transactions &transactions)
        : id_(id), goal_(goal), share_(share), transactions_(transactions)
    {
    }

    Step step()
    {
        try {
            const Step step = advance();
            if (verdict_ != Verdict::GoOn)
                end_pass();
            return verdict_ == Verdict::Quit ? Step{Outcome::Done} : step;
        } catch (...) {
            end_pass();
            healthy = false;
            throw pg::current_error();
        }
    }

    int64 backlog()
    {
        int64 sequences = 0;
        if (pass_ && pass_->merger)
            for (const Lane &lane : pass_->merger->lanes())
                sequences += std::max<int64>(0, lane.end_sequence() - lane.stored.next.sequence);
        return sequences;
    }

    Totals totals;
    bool healthy = false;
    std::optional<TimestampTz> checked_at;

private:
    enum class Verdict { GoOn, NewPass, Quit };

    Step advance()
    {
        verdict_ = Verdict::GoOn;
        if (!pass_ && Clock::now() < next_pass_)
            return wait_until(next_pass_);
        if (!pass_)
            transact([&](const Sync &sync) { open(sync); });
        else if (pass_->merger)
            return stream();
        else if (survey_is_complete())
            begin_streaming();
        else
            return wait_until(Clock::now() + review_interval);
        return {Outcome::Worked};
    }

    void end_pass()
    {
        pass_.reset();
        next_pass_ = Clock::now() + pause_between_passes;
    }

    // Runs body in a transaction, with the sync locked, unless it is no longer ours to run.
    void transact(const std::function<void(const Sync &)> &body)
    {
        transactions_.run([&] {
            // The target comes first, as it does for someone who alters it and then the sync.
            if (target_ != InvalidOid)
                pg::call([&] { LockRelationOid(target_, RowExclusiveLock); });
            // Workers that share the shards run side by side. Any other runner excludes them all.
            lock_sync(id_, share_.count > 1 ? RowExclusiveLock : ExclusiveLock);
            const std::optional<Sync> sync = load_sync(id_);
            if (!sync && goal_ == Goal::CatchUp)
                throw pg::Error(ERRCODE_UNDEFINED_OBJECT, "the sync was dropped while it ran")
                    .hint("Dropping a target drops its syncs too.");
            if (!sync || (goal_ == Goal::Follow && !is_ours_to_follow(*sync))) {
                verdict_ = Verdict::Quit;
                return;
            }
            if (goal_ == Goal::CatchUp)
                check_may_manage(*sync);
            target_ = sync->target;
            body(*sync);
        });
    }

    bool is_ours_to_follow(const Sync &sync) const
    {
        return sync.started && (sync.owner == GetUserId() || sync.owner == InvalidOid);
    }

    // The same with the sync's Setup, unless that is not what the pass was built on.
    void transact_in_pass(const std::function<void(const Setup &)> &body)
    {
        transact([&](const Sync &sync) {
            with_setup(sync, [&](const Setup &setup) {
                if (Basis(setup) == pass_->basis)
                    body(setup);
                else
                    verdict_ = Verdict::NewPass;
            });
        });
    }

    void open(const Sync &sync)
    {
        with_setup(sync, [&](const Setup &setup) {
            if (goal_ == Goal::Follow && setup.properties.workers != share_.count) {
                verdict_ = Verdict::Quit;
                return;
            }
            check_same_topic(sync, setup.source);
            remember_source(sync);
            pass_.emplace(setup);
            if (!sync.topic_created)
                pass_->start_at = parse_start_at(setup.properties.start_at);
            pass_->before_survey = load_positions(id_);
            pass_->surveying = pass_->client.survey(setup.source.topic);
        });
    }

    bool survey_is_complete()
    {
        Pass &pass = *pass_;
        if (pass.surveying.ready()) {
            pass.survey = pass.surveying.get();
            if (pass.start_at)
                pass.start.emplace(pass.client, pass.basis.source.topic, *pass.survey,
                                   *pass.start_at);
        }
        return pass.survey && (!pass.start || pass.start->ready());
    }

    void begin_streaming()
    {
        const client::TopicSurvey &survey = *pass_->survey;
        if (!pass_->start)
            settle_new_fields();
        if (verdict_ != Verdict::GoOn)
            return;

        int64 lost = 0;
        std::optional<pg::Error> stop;
        transact_in_pass([&](const Setup &setup) {
            const RowBuilder checked(setup, survey.topic);
            if (pass_->start)
                store_first_positions(setup);
            lost = reconcile(setup, share_, pass_->before_survey, survey,
                             goal_ == Goal::CatchUp || pass_->start);
            make_merger(setup, checked);
            if (setup.properties.dead_letter && dead_letter_room(setup) <= 0)
                stop = too_many_dead_letters(setup);
        });
        totals.lost += lost;
        checked_at = GetCurrentTimestamp();
        if (stop)
            throw pg::Error(*stop);
    }

    // In a transaction of its own, since it may alter the tables.
    void settle_new_fields()
    {
        transact([&](const Sync &sync) {
            if (sync.resets != pass_->basis.resets) {
                verdict_ = Verdict::NewPass;
                return;
            }
            check_same_topic(sync, pass_->before_survey, *pass_->survey);
            const Properties properties = load_properties(sync);
            as_sync(sync, properties,
                    [&] { handle_new_fields(sync, properties, *pass_->survey->topic.schema); });
        });
    }

    void store_first_positions(const Setup &setup)
    {
        bind_topic(setup.sync, setup.source, pass_->survey->topic.create_time);
        pass_->basis.resets++;
        for (const ShardPosition &position :
             pass_->start->take_positions(StartSearch::Expired::AreAGap))
            add_position(id_, position);
        handle_new_fields(setup.sync, setup.properties, *pass_->survey->topic.schema);
    }

    void make_merger(const Setup &setup, const RowBuilder &builder)
    {
        Pass &pass = *pass_;
        // Later passes keep the first one's goal, or a call would never end on a busy topic.
        if (goal_ == Goal::CatchUp && cut_offs_of_reset_ != pass.basis.resets) {
            cut_offs_of_reset_ = pass.basis.resets;
            cut_offs_.clear();
            for (const client::ShardExtent &extent : pass.survey->shards)
                cut_offs_[extent.shard.id] = extent.end_sequence;
        }

        const Positions positions = load_positions(id_);
        std::vector<Lane> lanes;
        std::map<int, std::set<int>> ancestors = ancestors_by_shard(*pass.survey);
        for (const client::ShardExtent &extent : pass.survey->shards)
            if (const int shard = extent.shard.id; share_.has(shard))
                lanes.emplace_back(extent, std::move(ancestors[shard]), positions.at(shard),
                                   goal_ == Goal::CatchUp ? std::optional(cut_offs_[shard])
                                                          : std::nullopt);

        client::ReadOptions options = setup.source.read_options;
        options.follow = true;
        options.mark_sequence_ends = true;
        pass.merger.emplace(
            pass.client,
            client::TopicReader(pass.client, setup.source.topic, pass.survey->topic, options),
            MergeRules{.operations = builder.operations(),
                       .has_pairs = setup.layout().has_changes(),
                       .by_time = setup.keyed(),
                       .key_fields = builder.key_fields(),
                       .batch_size = static_cast<size_t>(setup.properties.batch_size),
                       .pair_timeout = setup.properties.pair_timeout},
            std::move(lanes), positions);
        pass.next_listing = Clock::now() + listing_interval;
        pass.next_review = Clock::now() + review_interval;
    }

    Step stream()
    {
        Pass &pass = *pass_;
        Merger &merger = *pass.merger;
        if (goal_ == Goal::Follow)
            watch_shards();
        const Batch batch = merger.next_batch();
        if (std::ranges::any_of(batch.pages, [&](const client::PagePtr &page) {
                return page->schema->fields.size() > pass.survey->topic.schema->fields.size();
            }))
            verdict_ = Verdict::NewPass;
        if (verdict_ != Verdict::GoOn)
            return {Outcome::Worked};

        if (batch.empty() && merger.failed_lane() != nullptr) {
            handle_failure(*merger.failed_lane());
        } else if (batch.empty() && merger.idle() && goal_ == Goal::CatchUp) {
            finish();
        } else if (!batch.empty() || Clock::now() >= pass.next_review) {
            commit(batch);
        } else {
            healthy |= merger.idle();
            const bool lists = goal_ == Goal::Follow && !pass.listing.valid();
            return wait_until(std::min({merger.recheck_at(), pass.next_review,
                                        lists ? pass.next_listing : Clock::time_point::max()}));
        }
        return {Outcome::Worked};
    }

    void watch_shards()
    {
        Pass &pass = *pass_;
        if (!pass.listing.valid() && Clock::now() >= pass.next_listing)
            pass.listing = pass.client.list_shards(pass.basis.source.topic);
        if (!pass.listing.ready())
            return;
        bool grown = false;
        bool in_flux = false;
        for (const client::Shard &shard : pass.listing.get()) {
            in_flux |= shard.state == client::ShardState::Unavailable;
            grown |= std::ranges::none_of(
                pass.survey->shards, [&](const auto &known) { return known.shard.id == shard.id; });
        }
        if (grown && !in_flux)
            verdict_ = Verdict::NewPass;
        pass.next_listing = Clock::now() + (in_flux ? eager_listing_interval : listing_interval);
        checked_at = GetCurrentTimestamp();
    }

    // With an empty batch it only reviews the set-up, and writes nothing.
    void commit(const Batch &batch)
    {
        Pass &pass = *pass_;
        BatchResult result;
        transact_in_pass([&](const Setup &setup) {
            if (!positions_are_unmoved() || batch.empty())
                return;
            if (transactions_.commits())
                check_constraints_at_once();
            result = apply_batch(setup, pass.survey->topic, batch, pass.merger->lanes());
        });
        totals += result.totals;
        if (result.stop)
            throw pg::Error(*result.stop);

        pass.next_review = Clock::now() + review_interval;
        if (!batch.finished.empty())
            pass.next_listing = Clock::now();
        if (!batch.empty() && verdict_ == Verdict::GoOn) {
            healthy = true;
            checked_at = GetCurrentTimestamp();
        }
    }

    // Ends the pass if another runner has been at our shards.
    bool positions_are_unmoved()
    {
        const Positions positions = load_positions(id_);
        for (const Lane &lane : pass_->merger->lanes())
            if (const auto now = positions.find(lane.shard());
                now == positions.end() || !now->second.same_place(lane.stored))
                verdict_ = Verdict::NewPass;
        pass_->merger->note_finished(positions);
        return verdict_ == Verdict::GoOn;
    }

    void handle_failure(const Lane &lane)
    {
        const client::ErrorKind kind = lane.failure().kind();
        if (kind != client::ErrorKind::Gap && kind != client::ErrorKind::PastEnd &&
            kind != client::ErrorKind::TopicRecreated)
            throw client::Error(lane.failure());

        int64 lost = 0;
        transact_in_pass([&](const Setup &setup) {
            if (kind != client::ErrorKind::Gap)
                throw pg::Error(lane.failure()).hint(reset_hint(setup.sync));
            ShardPosition position = lane.stored;
            if (positions_are_unmoved())
                lost = pass_gap(setup, position, lane.failure().oldest_sequence(),
                                pass_->survey->topic.lifecycle_days);
            verdict_ = Verdict::NewPass;
        });
        totals.lost += lost;
    }

    void finish()
    {
        if (pass_->merger->awaits_parent())
            throw client::Error(client::ErrorKind::ShardUnavailable,
                                "a shard has records, but its parent is not closed yet", "",
                                "A split or merge is under way. Try again.");
        verdict_ = Verdict::Quit;
    }

    const SyncId id_;
    const Goal goal_;
    const Share share_;
    Transactions &transactions_;

    Oid target_ = InvalidOid;
    std::map<int, int64> cut_offs_; // 0 for a shard that was born since
    std::optional<int32> cut_offs_of_reset_;

    std::optional<Pass> pass_;
    Clock::time_point next_pass_;
    Verdict verdict_ = Verdict::GoOn;
};

Runner::Runner(SyncId id, Goal goal, Share share, Transactions &transactions)
    : state_(std::make_unique<State>(id, goal, share, transactions))
{
}

Runner::~Runner() = default;

Runner::Step Runner::step()
{
    return state_->step();
}

const Totals &Runner::totals() const
{
    return state_->totals;
}

int64 Runner::backlog() const
{
    return state_->backlog();
}

bool Runner::healthy() const
{
    return state_->healthy;
}

std::optional<TimestampTz> Runner::checked_at() const
{
    return state_->checked_at;
}

} // namespace datahub::sync
