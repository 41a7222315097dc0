#include "datahub_fdw/target/replication_role.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/target/traits.hpp"

extern "C" {
#include "commands/trigger.h"
#include "utils/guc.h"
}

namespace datahub::sync {
namespace {

void set_in_nest_level(const char *name, const char *value)
{
    pg::call([&] {
        set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
    });
}

// Foreign keys of distributed tables act on the nodes, and Citus passes on only a SET LOCAL.
void set_role(ApplyAs role)
{
    const char *value = role == ApplyAs::Replica ? "replica" : "origin";
    set_in_nest_level("session_replication_role", value);
    if (citus_is_installed()) {
        set_in_nest_level("citus.propagate_set_commands", "local");
        pg::execute(fmt::format("SET LOCAL session_replication_role = {}", value));
    }
}

} // namespace

ReplicationRole::ReplicationRole()
    : own_(SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA ? ApplyAs::Replica
                                                                      : ApplyAs::Origin)
{
}

void ReplicationRole::use(std::optional<ApplyAs> apply_as)
{
    const ApplyAs wanted = apply_as.value_or(own_);
    if (wanted == std::exchange(current_, wanted))
        return;
    if (wanted != own_)
        nest_level_ = pg::call([] { return NewGUCNestLevel(); });
    set_role(wanted);
    if (wanted == own_)
        pg::call([&] { AtEOXact_GUC(true, nest_level_); });
}

} // namespace datahub::sync
