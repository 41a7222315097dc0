// Sets session_replication_role as apply_as asks.
#pragma once

#include <optional>

#include "datahub_fdw/sync/types.hpp"

namespace datahub::sync {

// It lives within one subtransaction, whose rollback restores the setting after an error.
class ReplicationRole {
public:
    // Unset restores the session's value, which is how a successful use must end. The caller has
    // checked the right to set it. Each change discards all cached plans, so it is made only if
    // needed.
    void use(std::optional<ApplyAs> apply_as);

private:
    int nest_level_ = 0; // if the setting is changed
    std::optional<ApplyAs> current_;
};

} // namespace datahub::sync
