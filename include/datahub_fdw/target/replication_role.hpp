// Sets session_replication_role as apply_as asks.
#pragma once

#include <optional>

#include "datahub_fdw/stream/position.hpp"

namespace datahub::sync {

// It lives within one subtransaction, whose rollback restores the setting after an error.
class ReplicationRole {
public:
    ReplicationRole();

    // Unset restores the session's value, which is how a successful use must end. The caller has
    // checked the right to set it. Each change discards all cached plans, so it is made only if
    // needed.
    void use(std::optional<ApplyAs> apply_as);

private:
    const ApplyAs own_; // of the session
    ApplyAs current_ = own_;
    int nest_level_ = 0; // while the two differ
};

} // namespace datahub::sync
