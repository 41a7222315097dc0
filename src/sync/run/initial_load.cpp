#include <fmt/format.h>

#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/catalog/warnings.hpp"
#include "datahub_fdw/sync/plan/rights.hpp"
#include "datahub_fdw/sync/plan/target.hpp"
#include "datahub_fdw/sync/run/initial_load.hpp"

namespace datahub::sync {

bool has_visible_rows(const Sync &sync, const Properties &properties)
{
    const Oid target = sync.target;
    auto may_select = [&] {
        return pg_class_aclcheck(target, GetUserId(), ACL_SELECT) == ACLCHECK_OK ||
               pg_attribute_aclcheck_all(target, GetUserId(), ACL_SELECT, ACLMASK_ANY) ==
                   ACLCHECK_OK;
    };
    bool has_rows = false;
    run_as(sync, role_for(sync, properties, Target(target).family()), [&] {
        has_rows = pg::call(may_select) &&
                   pg::execute(fmt::format("SELECT FROM {} LIMIT 1", sync.target_name)) > 0;
    });
    return has_rows;
}

bool needs_initial_load(const Sync &sync, const Properties &properties, const StartSearch &search)
{
    return properties.format->has_changes && search.misses_history() &&
           !has_visible_rows(sync, properties);
}

pg::Error initial_load_warning(const Sync &sync)
{
    return pg::Error(ERRCODE_WARNING,
                     fmt::format("{} needs an initial load, because it starts empty and the "
                                 "topic's oldest changes have expired",
                                 pg::qualified_name(sync.target)))
        .detail("Rows that have not changed within the topic's retention will be missing.")
        .hint(
            fmt::format("Load a copy of the upstream table while the sync is stopped. Then replay "
                        "the changes over it: CALL datahub.reset_sync({})",
                        call_arguments(sync)));
}

void warn_of_initial_load(const Sync &sync)
{
    warn(sync.id, "initial load", initial_load_warning(sync));
}

} // namespace datahub::sync
