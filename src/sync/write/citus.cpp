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

void await_citus_commits(const Target &target)
{
    pg::execute("SELECT datahub.await_citus_commits('" + std::to_string(target.relid()) + "')");
}

} // namespace datahub::sync
