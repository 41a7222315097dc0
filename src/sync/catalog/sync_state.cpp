// Whether a sync is started, and its last error: the table datahub.sync_states.
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/sync/catalog/registry.hpp"

extern "C" {
#include "commands/extension.h"
}

namespace datahub::sync {
namespace {

void add_state_row(SyncId id)
{
    pg::query_bookkeeping("INSERT INTO datahub.sync_states (sync_id)"
                          " SELECT id FROM datahub.syncs WHERE id = $1 ON CONFLICT DO NOTHING",
                          {id});
}

} // namespace

void set_started(SyncId id, bool started)
{
    add_state_row(id);
    pg::query_bookkeeping("UPDATE datahub.sync_states SET started = $2 WHERE sync_id = $1",
                          {id, started});
    announce_change();
}

void note_error(SyncId id, const std::optional<pg::Error> &error)
{
    if (!error) {
        pg::query_bookkeeping("UPDATE datahub.sync_states"
                              " SET last_error = NULL, last_sqlstate = NULL, last_error_at = NULL"
                              " WHERE sync_id = $1 AND last_error IS NOT NULL",
                              {id});
        return;
    }
    add_state_row(id);
    pg::query_bookkeeping(
        "UPDATE datahub.sync_states"
        " SET last_error = $2, last_sqlstate = $3, last_error_at = clock_timestamp()"
        " WHERE sync_id = $1",
        {id, error->full_text(), unpack_sql_state(error->sqlstate())});
}

std::vector<StartedSync> started_syncs()
{
    std::vector<StartedSync> syncs;
    if (pg::call([] { return get_extension_oid("datahub_fdw", true); }) == InvalidOid)
        return syncs;
    for (const auto &row : pg::query_bookkeeping(
             "SELECT s.id, COALESCE(s.owner, 0), LEAST(COALESCE(p.value, '1')::integer,"
             "    (SELECT GREATEST(count(*), 1)::integer FROM datahub.positions"
             "     WHERE sync_id = s.id AND NOT finished))"
             " FROM datahub.resolved_syncs s JOIN datahub.sync_states t ON t.sync_id = s.id"
             " LEFT JOIN datahub.resolved_properties p ON p.sync_id = s.id AND p.key = 'workers'"
             " WHERE t.started ORDER BY s.id"))
        syncs.push_back({row.get<SyncId>(0), row.get<Oid>(1), row.get<int>(2)});
    return syncs;
}

void announce_change()
{
    if (syncs_changed_hook != nullptr)
        syncs_changed_hook();
}

} // namespace datahub::sync
