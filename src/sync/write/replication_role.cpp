#include "datahub_fdw/sync/write/replication_role.hpp"
#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "utils/guc.h"
}

namespace datahub::sync {

void ReplicationRole::use(std::optional<ApplyAs> apply_as)
{
    if (apply_as == current_)
        return;
    pg::call([&] {
        if (current_)
            AtEOXact_GUC(true, nest_level_);
        if (!apply_as)
            return;
        nest_level_ = NewGUCNestLevel();
        set_config_option("session_replication_role",
                          apply_as == ApplyAs::Replica ? "replica" : "origin", PGC_SUSET,
                          PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
    });
    current_ = apply_as;
}

} // namespace datahub::sync
