#include "datahub_fdw/sync/commands/validate.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/sync/apply/row_builder.hpp"
#include "datahub_fdw/sync/run/initial_load.hpp"
#include "datahub_fdw/sync/run/reconcile.hpp"
#include "datahub_fdw/sync/run/start.hpp"

extern "C" {
#include "miscadmin.h"
}

namespace datahub::sync {
namespace {

std::string check_columns(const Setup &setup, const client::Topic *topic)
{
    if (topic != nullptr)
        const RowBuilder checked(setup, *topic);
    return "fills " + std::to_string(setup.fills.size()) + " of " +
           std::to_string(setup.target.columns().size()) + " columns in sync_mode " +
           std::string(setup.layout().mode);
}

std::string check_key(const Setup &setup)
{
    setup.check_key();
    std::vector<std::string> names;
    for (const Target::KeyColumn &key : setup.target.key())
        names.push_back(setup.target.column_name(key.number));
    return setup.keyed() ? "primary key (" + client::join(names) + ")" : "records are appended";
}

std::string check_privileges(const Setup &setup)
{
    setup.check_privileges();
    return std::string("runs as ") +
           pg::call([&] { return GetUserNameFromId(setup.sync.owner, false); });
}

std::string check_positions(const Setup &setup)
{
    refuse_second_sync(setup.sync, setup.source);
    check_same_topic(setup.sync, setup.source);
    const Positions positions = load_positions(setup.sync.id);
    const client::Client client = pg::open_client(setup.source.settings);
    const client::TopicSurvey survey = pg::await(client.survey(setup.source.topic));
    const std::string zone = ", in time zone " + setup.properties.timezone;
    if (!setup.sync.topic_created) {
        const StartSearch search(client, setup.source.topic, survey,
                                 parse_start_at(setup.properties.start_at));
        std::string found = "will start at " + setup.properties.start_at + zone;
        if (needs_initial_load(setup.sync, setup.properties, search)) {
            const pg::Error warning = initial_load_warning(setup.sync);
            warning.report(WARNING);
            found += "; " + warning.message();
        }
        return found;
    }
    check_same_topic(setup.sync, positions, survey);
    check_no_gap(setup, positions, survey);
    return "goes on from its positions" + zone;
}

std::string check_aspect(Aspect aspect, const Setup &setup, const client::Topic *topic)
{
    switch (aspect) {
    case Aspect::Columns:
        return check_columns(setup, topic);
    case Aspect::Key:
        return check_key(setup);
    case Aspect::Privileges:
        return check_privileges(setup);
    default:
        return check_positions(setup);
    }
}

} // namespace

void preflight(const Sync &sync)
{
    with_setup(sync, [](const Setup &setup) { check_same_topic(setup.sync, setup.source); });
}

std::string check_setup(Aspect aspect, Oid source, Oid target, const client::Topic *topic)
{
    const Sync sync = preview_sync(source, target);
    const Properties properties = load_properties(sync);
    std::string found;
    as_sync(sync, properties,
            [&] { found = check_aspect(aspect, Setup(sync, properties), topic); });
    return found;
}

} // namespace datahub::sync
