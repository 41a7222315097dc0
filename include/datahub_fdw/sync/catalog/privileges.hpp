// The current user's privileges on a sync's source and target.
#pragma once

#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "nodes/parsenodes.h"
}

namespace datahub::sync {

// Throws unless the user has the privilege on the table, or on each of the columns. With no column
// to name, SQL still asks for the privilege on some column, and so does this.
void require_privilege(Oid relation, AclMode mode, std::span<const AttrNumber> columns = {});

// For apply_as = replica. Throws unless the role may set session_replication_role.
void require_replica_right(Oid role);

void require_schema_usage(Oid relation);

} // namespace datahub::sync
