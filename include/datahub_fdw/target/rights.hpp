// Whose code runs as whom.
//
// Whoever owns a table decides what runs when it is written: triggers, defaults, constraints,
// domains, casts, and the expressions of indexes and partitions. Even planning runs some of that,
// by folding constants. If a superuser's sync ran it, the owner could become a superuser. So such
// code runs as the owner wherever the owner has fewer rights, as it does for a subscription.
//
// Whoever owns a mirror table chooses the mirror's targets and what goes into them. So a mirror
// also writes with no more rights than that role has.
#pragma once

#include "datahub_fdw/catalog/sync_config.hpp"
#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "access/transam.h"
#include "nodes/parsenodes.h"
}

namespace datahub::sync {

// `owner` if `role` has its privileges and not the reverse, and otherwise `role`.
Oid lesser_role(Oid role, Oid owner);
Oid owner_of(Oid relation);

// The relations, and then those that they inherit from or are partitions of. A parent's triggers,
// constraints and partition key are also its child's.
std::vector<Oid> with_ancestors(std::span<const Oid> relations);

// The role that is to run what the owners of these relations and their ancestors control.
Oid role_for(const Sync &sync, const Properties &properties, std::span<const Oid> relations);
inline Oid role_for(const Sync &sync, const Properties &properties, Oid relation)
{
    return role_for(sync, properties, {&relation, 1});
}

// Runs body as the role, which cannot regain ours, nor leave a setting or a deferred trigger
// behind. An error for lack of a privilege then names run_as_owner.
void run_as(const Sync &sync, Oid role, const std::function<void()> &body);

// Reading a value of any other type can run its owner's code.
inline bool is_builtin_type(Oid type)
{
    return type < FirstNormalObjectId;
}

// The name of the type for a column that the current role creates for a value from the source. If
// the type would run the code of a role with fewer rights, this is its base type, or else text.
std::string harmless_type_name(Oid source, Oid type, int32 typmod);

// For parsing an expression over the source's columns, in which a literal can take their types.
void as_source_owner(const SyncConfig &config, const std::function<void()> &body);

// The role that a filter or mapping runs as if it is set on the table. Throws if the sync may not.
Oid author_of(const SyncConfig &config, Oid table);
// For parsing one. `table` is the one that it is set on, or InvalidOid if it is set on the sync.
void as_author(const SyncConfig &config, Oid table, const std::function<void()> &body);

// For what a mirror does to its mirror table, and on behalf of that table's owner.
void as_mirror_owner(const SyncConfig &config, const std::function<void()> &body);

// The current user's privileges on a sync's source and target.

// Throws unless the user has the privilege on the table, or on each of the columns. With no column
// to name, SQL still asks for the privilege on some column, and so does this.
void require_privilege(Oid relation, AclMode mode, std::span<const AttrNumber> columns = {});

// For apply_as = replica. Throws unless the role may set session_replication_role.
void require_replica_right(Oid role);

void require_schema_usage(Oid relation);

} // namespace datahub::sync
