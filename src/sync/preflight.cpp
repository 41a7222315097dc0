#include "datahub_fdw/sync/preflight.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/reconcile.hpp"
#include "datahub_fdw/sync/row_builder.hpp"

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
    return setup.keyed() ? "primary key (" + pg::join(names) + ")" : "records are appended";
}

std::string check_privileges(const Setup &setup)
{
    setup.check_privileges();
    return std::string("runs as ") +
           pg::call([&] { return GetUserNameFromId(setup.sync.owner, false); });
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
    as_sync(sync, properties, [&] {
        const Setup setup(sync, properties);
        found = aspect == Aspect::Columns ? check_columns(setup, topic)
                : aspect == Aspect::Key   ? check_key(setup)
                                          : check_privileges(setup);
    });
    return found;
}

} // namespace datahub::sync
