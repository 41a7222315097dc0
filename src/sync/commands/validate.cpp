#include "datahub_fdw/sync/commands/validate.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/sync/apply/row_builder.hpp"
#include "datahub_fdw/sync/commands/create_sync.hpp"
#include "datahub_fdw/sync/run/initial_load.hpp"
#include "datahub_fdw/sync/run/reconcile.hpp"
#include "datahub_fdw/sync/run/start.hpp"

extern "C" {
#include "miscadmin.h"
}

namespace datahub::sync {
namespace {

std::string check_columns(const TablePlan &plan, const client::Topic *topic)
{
    if (topic != nullptr) {
        open_decoder(plan.config, *topic);
        const RowBuilder checked(plan, *topic);
    }
    return fmt::format("fills {} of {} columns in sync_mode {}", plan.filled.size(),
                       plan.target.columns().size(), plan.config.format().mode);
}

std::string check_key(const TablePlan &plan)
{
    plan.check_key();
    std::vector<std::string> names;
    for (const Target::KeyColumn &key : plan.target.key())
        names.push_back(plan.target.column_name(key.number));
    return plan.keyed() ? fmt::format("primary key ({})", client::join(names))
                        : "records are appended";
}

std::string check_privileges(const TablePlan &plan)
{
    plan.check_privileges();
    auto name = [](Oid role) { return pg::call([&] { return GetUserNameFromId(role, false); }); };
    const Oid owner = plan.config.sync.owner;
    return plan.role == owner
               ? fmt::format("runs as {}", name(owner))
               : fmt::format("runs as {}, and writes as {}", name(owner), name(plan.role));
}

std::string check_positions(const SyncConfig &config)
{
    refuse_second_sync(config.sync, config.source);
    check_same_topic(config.sync, config.source);
    const Positions positions = load_positions(config.sync.id);
    const client::Client client = pg::open_client(config.source.settings);
    const client::TopicSurvey survey = pg::await(client.survey(config.source.topic));
    const std::string zone = ", in time zone " + config.properties.timezone;
    if (!config.sync.topic_created) {
        const StartSearch search(client, config.source.topic, survey,
                                 parse_start_at(config.properties.start_at));
        std::string found = fmt::format("will start at {}{}", config.properties.start_at, zone);
        if (needs_initial_load(config.sync, config.properties, search)) {
            const pg::Error warning = initial_load_warning(config.sync);
            warning.report(WARNING);
            found += "; " + warning.message();
        }
        return found;
    }
    check_same_topic(config.sync, positions, survey);
    check_no_gap(config, positions, survey);
    return "goes on from its positions" + zone;
}

std::string check_aspect(Aspect aspect, const TablePlan &plan, const client::Topic *topic)
{
    switch (aspect) {
    case Aspect::Columns:
        return check_columns(plan, topic);
    case Aspect::Key:
        return check_key(plan);
    case Aspect::Privileges:
        return check_privileges(plan);
    default:
        return check_positions(plan.config);
    }
}

} // namespace

void validate(const Sync &sync)
{
    with_config(sync, [](const SyncConfig &config) {
        const TablePlan plan(config, config.sync.target);
        plan.check_key();
        plan.check_privileges();
        check_same_topic(config.sync, config.source);
    });
}

std::string check_setup(Aspect aspect, Oid source, Oid target, const client::Topic *topic)
{
    std::string found;
    with_config(preview_sync(source, target), [&](const SyncConfig &config) {
        found = check_aspect(aspect, TablePlan(config, target), topic);
    });
    return found;
}

} // namespace datahub::sync
