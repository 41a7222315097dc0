#include "datahub_fdw/sync/run/pass_startup.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/sync/apply/row_builder.hpp"
#include "datahub_fdw/sync/catalog/dead_letters.hpp"
#include "datahub_fdw/sync/plan/new_fields.hpp"
#include "datahub_fdw/sync/run/initial_load.hpp"
#include "datahub_fdw/sync/run/reconcile.hpp"

extern "C" {
#include "utils/timestamp.h"
}

namespace datahub::sync {

Opening::Opening(Run &run, const Setup &setup)
    : run_(run), basis_(setup), client_(pg::open_client(setup.source.settings)),
      before_survey_(load_positions(run.id)), survey_began_at_(GetCurrentTimestamp())
{
    check_same_topic(setup.sync, setup.source);
    remember_source(setup.sync);
    if (!setup.sync.topic_created)
        start_at_ = parse_start_at(setup.properties.start_at);
    surveying_ = client_.survey(setup.source.topic);
}

bool Opening::ready()
{
    if (surveying_.ready()) {
        survey_ = surveying_.get();
        if (start_at_)
            start_.emplace(client_, basis_.source.topic, *survey_, *start_at_);
    }
    return survey_ && (!start_ || start_->ready());
}

std::unique_ptr<Streaming> Opening::complete()
{
    settle_new_fields();
    if (!run_.goes_on())
        return nullptr;

    int64 lost = 0;
    std::unique_ptr<Streaming> streaming;
    std::optional<pg::Error> stop;
    run_.transact(basis_, [&](const Setup &setup) {
        const RowBuilder checked(setup, survey_->topic);
        if (start_)
            store_first_positions(setup);
        lost = reconcile(setup, run_.share, before_survey_, *survey_, !run_.follows() || start_);
        // The lag is worth committing even so.
        if (setup.properties.dead_letter && dead_letter_room(setup) <= 0)
            stop = too_many_dead_letters(setup);
        streaming = std::make_unique<Streaming>(run_, basis_, client_, *survey_,
                                                make_merger(setup, checked));
    });
    run_.totals.lost += lost;
    run_.checked_at = survey_began_at_;
    if (stop)
        throw pg::Error(*stop);
    return streaming;
}

// In a transaction of its own, since it may alter the tables.
void Opening::settle_new_fields()
{
    run_.transact([&](const Sync &sync) {
        if (sync.resets != basis_.resets) {
            run_.verdict = Run::Verdict::NewPass;
            return;
        }
        check_same_topic(sync, before_survey_, *survey_);
        const Properties properties = load_properties(sync);
        as_sync(sync, properties,
                [&] { handle_new_fields(sync, properties, *survey_->topic.schema); });
    });
}

void Opening::store_first_positions(const Setup &setup)
{
    bind_topic(setup.sync, setup.source, survey_->topic.create_time);
    basis_.resets++;
    for (const ShardPosition &position : start_->take_positions(StartSearch::Expired::AreAGap))
        add_position(run_.id, position);
    if (needs_initial_load(setup.sync, setup.properties, *start_))
        warn_of_initial_load(setup.sync);
}

Merger Opening::make_merger(const Setup &setup, const RowBuilder &builder)
{
    if (std::exchange(run_.cut_offs_of_reset, basis_.resets) != basis_.resets) {
        run_.cut_offs.clear();
        for (const client::ShardExtent &extent : survey_->shards)
            run_.cut_offs[extent.shard.id] = extent.end_sequence;
    }

    const Positions positions = load_positions(run_.id);
    std::map<int, std::set<int>> ancestors = ancestors_by_shard(*survey_);
    std::vector<Lane> lanes;
    // A shard that was born after the cut-offs were taken gets 0.
    for (const client::ShardExtent &extent : survey_->shards)
        if (const int shard = extent.shard.id; run_.share.has(shard))
            lanes.emplace_back(extent, std::move(ancestors[shard]), positions.at(shard),
                               run_.follows() ? std::nullopt : std::optional(run_.cut_offs[shard]));

    client::ReadOptions options = setup.source.read_options;
    options.memory_budget = std::min(options.memory_budget, run_.most_read_ahead);
    options.follow = true;
    options.mark_sequence_ends = true;
    return {client_, client::TopicReader(client_, setup.source.topic, survey_->topic, options),
            MergeRules{.operations = builder.operations(),
                       .has_pairs = setup.layout().has_changes(),
                       .by_time = setup.keyed(),
                       .key_fields = builder.key_fields(),
                       .batch_size = static_cast<size_t>(setup.properties.batch_size),
                       .pair_timeout = setup.properties.pair_timeout},
            std::move(lanes), positions};
}

} // namespace datahub::sync
