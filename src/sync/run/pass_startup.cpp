#include "datahub_fdw/sync/run/pass_startup.hpp"
#include "datahub_fdw/fdw/unpublished.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/sync/catalog/dead_letters.hpp"
#include "datahub_fdw/sync/catalog/stored_properties.hpp"
#include "datahub_fdw/sync/plan/new_fields.hpp"
#include "datahub_fdw/sync/plan/plan_checks.hpp"
#include "datahub_fdw/sync/plan/setup_warnings.hpp"
#include "datahub_fdw/sync/run/initial_load.hpp"
#include "datahub_fdw/sync/run/reconcile.hpp"
#include "datahub_fdw/sync/run/value_settings.hpp"

extern "C" {
#include "utils/timestamp.h"
}

namespace datahub::sync {

PassStartup::PassStartup(Run &run, SyncConfig config)
    : run_(run), config_(std::move(config)), client_(pg::open_client(config_.source.settings)),
      before_survey_(load_positions(run.id)), survey_began_at_(GetCurrentTimestamp())
{
    run.stats.watch(client_);
    // A mistake that the catalogs show is reported before one of the network.
    run.plans_for(config_).lock_and_check();
    check_same_topic(config_.sync, config_.source);
    remember_source(config_.sync);
    if (!config_.sync.topic_created)
        start_at_ = with_subscription(parse_start_at(config_.properties.start_at), config_.sync,
                                      config_.properties);
    surveying_ = client_.survey(config_.source.topic);
}

bool PassStartup::ready()
{
    if (surveying_.ready()) {
        survey_ = surveying_.get();
        // Only the first pass fixes where a call ends.
        if (!run_.memory)
            fdw::refuse_if_unpublished("read", config_.source, survey_->topic);
        if (start_at_)
            start_.emplace(client_, config_.source.topic, *survey_, *start_at_);
    }
    return survey_ && (!start_ || start_->ready());
}

std::unique_ptr<PassLoop> PassStartup::complete()
{
    settle_new_fields();
    if (!run_.goes_on())
        return nullptr;

    int64 lost = 0;
    std::unique_ptr<PassLoop> loop;
    std::optional<pg::Error> stop;
    run_.transact(config_, [&](PlanCache &plans) {
        const std::shared_ptr<const TablePlan> plan = plans.lock_and_check();
        std::unique_ptr<Decoder> decoder = open_decoder(config_, plan.get(), survey_->topic);
        const MergeRules rules = Router(plans, survey_->topic).merge_rules();
        if (start_)
            store_first_positions();
        if (plan != nullptr)
            store_setup_warnings(*plan);
        warn_of_value_settings(config_);
        lost = reconcile(config_, run_.shards, before_survey_, *survey_, !run_.follows || start_);
        // The lag is worth committing even so.
        if (config_.properties.dead_letter && dead_letter_room(config_) <= 0)
            stop = too_many_dead_letters(config_);
        loop =
            std::make_unique<PassLoop>(run_, config_, client_, *survey_, std::move(decoder), rules);
    });
    run_.totals.lost += lost;
    run_.checked_at = survey_began_at_;
    if (stop)
        throw pg::Error(*stop);
    return loop;
}

// In a transaction of its own, since it may alter the tables.
void PassStartup::settle_new_fields()
{
    run_.transact([&](const Sync &sync) {
        if (sync.resets != config_.sync.resets) {
            run_.verdict = Run::Verdict::NewPass;
            return;
        }
        check_same_topic(sync, before_survey_, *survey_);
        if (config_.format().has_members)
            return;
        const Properties properties = load_properties(sync);
        as_sync(sync, properties,
                [&] { handle_new_fields(sync, properties, *survey_->topic.schema); });
    });
}

void PassStartup::store_first_positions()
{
    bind_topic(config_.sync, config_.source, survey_->topic.create_time);
    config_.sync = load_sync(run_.id).value();
    for (const ShardPosition &position : start_->take_positions(StartSearch::Expired::AreAGap))
        add_position(run_.id, position);
    if (needs_initial_load(config_.sync, config_.properties, *start_))
        warn_of_initial_load(config_.sync);
}

} // namespace datahub::sync
