#include <fmt/format.h>

#include "datahub_fdw/catalog/warnings.hpp"
#include "datahub_fdw/pg/query.hpp"

namespace datahub::sync {
namespace {

// Both the number of subjects and the length of a message can depend on the stream.
constexpr int max_warnings = 100;
constexpr int max_text_length = 2000;

constexpr const char *overflow_subject = "too many warnings";

void store(SyncId id, const std::string &subject, const pg::Error &warning)
{
    pg::query_bookkeeping(
        "INSERT INTO datahub.sync_warnings (sync_id, subject, message, hint)"
        " SELECT $1, $2, left($3, $5), NULLIF(left($4, $5), '') WHERE NOT EXISTS"
        " (SELECT FROM datahub.sync_warnings WHERE sync_id = $1 AND subject = $2)",
        {id, pg::valid_text(subject), warning.message(), warning.hint(), max_text_length});
}

pg::Error overflow_warning(const Sync &sync)
{
    return pg::Error(ERRCODE_WARNING,
                     fmt::format("the sync has more than {} warnings, and the later ones are only "
                                 "in the server log",
                                 max_warnings))
        .hint(fmt::format("Read these, and then delete them: CALL datahub.clear_warnings({})",
                          call_arguments(sync)));
}

} // namespace

void warn(SyncId id, const std::string &subject, const pg::Error &warning)
{
    Assert(subject != overflow_subject);
    const pg::ResultRow stored =
        pg::query_bookkeeping("SELECT count(*), count(*) FILTER (WHERE subject = $2) > 0"
                              " FROM datahub.sync_warnings WHERE sync_id = $1",
                              {id, pg::valid_text(subject)})
            .front();
    if (stored.get<bool>(1))
        return;
    if (const std::optional<Sync> sync = load_sync(id)) {
        if (stored.get<int>(0) < max_warnings)
            store(id, subject, warning);
        else
            store(id, overflow_subject, overflow_warning(*sync));
    }
    warning.report(WARNING);
}

void withdraw_warning(SyncId id, const std::string &subject)
{
    // Another worker of the sync may be deleting the row too, and we must not wait for its batch.
    pg::query_bookkeeping("DELETE FROM datahub.sync_warnings WHERE ctid = ANY (ARRAY("
                          " SELECT ctid FROM datahub.sync_warnings"
                          " WHERE sync_id = $1 AND subject = $2 FOR UPDATE SKIP LOCKED))",
                          {id, pg::valid_text(subject)});
}

void replace_warning(SyncId id, const std::string &subject, const pg::Error &warning)
{
    if (!pg::query_bookkeeping("SELECT FROM datahub.sync_warnings"
                               " WHERE sync_id = $1 AND subject = $2 AND message <> left($3, $4)",
                               {id, pg::valid_text(subject), warning.message(), max_text_length})
             .empty())
        withdraw_warning(id, subject);
    warn(id, subject, warning);
}

void clear_warnings(SyncId id)
{
    pg::query_bookkeeping("DELETE FROM datahub.sync_warnings WHERE sync_id = $1", {id});
}

DATAHUB_SQL_FUNCTION(datahub_clear_warnings)
{
    for (const Sync &sync : require_syncs(fcinfo))
        clear_warnings(sync.id);
    PG_RETURN_VOID();
}

} // namespace datahub::sync
