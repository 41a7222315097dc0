// What PostgreSQL looks for when it loads the library.
#include "datahub_fdw/client/api/session.hpp"

#include "datahub_fdw/commands/with_clause.hpp"
#include "datahub_fdw/fdw/unpublished.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/error_state.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/target/edit_queue.hpp"
#include "datahub_fdw/worker/worker.hpp"

extern "C" {
PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);
}

void _PG_init(void)
{
    // The first callback to be registered runs last, when the others can no longer fail a commit.
    datahub::fdw::install_publishing_callbacks();
    datahub::pg::initialize_error_handling();
    datahub::client::prepare_signing();
    DefineCustomBoolVariable("datahub_fdw.direct_write",
                             "Lets a sync write to plain tables without going through SQL.",
                             nullptr, &datahub::sync::direct_write_enabled, true, PGC_USERSET, 0,
                             nullptr, nullptr, nullptr);
    datahub::worker::initialize();
    datahub::commands::install_with_clause_hook();
    datahub::pg::reserve_setting_prefix("datahub_fdw");
}

DATAHUB_SQL_FUNCTION(datahub_version)
{
    return datahub::pg::text_datum(DATAHUB_FDW_VERSION);
}
