#include "datahub_fdw/sync/write/citus.hpp"
#include "datahub_fdw/pg/query.hpp"

extern "C" {
#include "commands/extension.h"
}

namespace datahub::sync {

bool citus_is_installed()
{
    return pg::call([] { return get_extension_oid("citus", true); }) != InvalidOid;
}

bool is_distributed(const Target &target)
{
    return citus_is_installed() &&
           !pg::query_bookkeeping("SELECT FROM pg_dist_partition"
                                  " WHERE logicalrelid = $1 AND partkey IS NOT NULL",
                                  {target.relid()})
                .empty();
}

void await_citus_commits(const Target &target)
{
    pg::execute("SELECT datahub.await_citus_commits('" + std::to_string(target.relid()) + "')");
}

} // namespace datahub::sync
