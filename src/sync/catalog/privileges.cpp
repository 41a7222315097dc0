#include "datahub_fdw/sync/catalog/privileges.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/text.hpp"

extern "C" {
#include "catalog/namespace.h"
#include "utils/lsyscache.h"
}

namespace datahub::sync {
namespace {

pg::Error missing_privilege(Oid relation, AclMode mode, const char *column = nullptr)
{
    std::string privilege = mode == ACL_SELECT   ? "SELECT"
                            : mode == ACL_INSERT ? "INSERT"
                            : mode == ACL_UPDATE ? "UPDATE"
                                                 : "DELETE";
    if (column != nullptr)
        privilege += fmt::format(" ({})", pg::sql_identifier(column));
    const std::string name = pg::qualified_name(relation);
    const std::string role =
        pg::sql_identifier(pg::call([] { return GetUserNameFromId(GetUserId(), false); }));
    return pg::Error(ERRCODE_INSUFFICIENT_PRIVILEGE,
                     fmt::format("permission denied for table {}", name))
        .detail(fmt::format("The sync runs as {}, and needs {}.", role, privilege))
        .hint(fmt::format("Grant it as the table's owner: GRANT {} ON {} TO {}", privilege, name,
                          role));
}

} // namespace

void require_privilege(Oid relation, AclMode mode, std::span<const AttrNumber> columns)
{
    const Oid role = GetUserId();
    pg::call([&] {
        if (pg_class_aclcheck(relation, role, mode) == ACLCHECK_OK)
            return;
        if (mode == ACL_DELETE ||
            pg_attribute_aclcheck_all(relation, role, mode, ACLMASK_ANY) != ACLCHECK_OK)
            throw missing_privilege(relation, mode);
        for (const AttrNumber column : columns)
            if (pg_attribute_aclcheck(relation, column, role, mode) != ACLCHECK_OK)
                throw missing_privilege(relation, mode, get_attname(relation, column, false));
    });
}

void require_replica_right(Oid role)
{
    if (pg::call([&] { return pg::may_set_parameter("session_replication_role", role); }))
        return;
    const std::string name = pg::call([&] { return GetUserNameFromId(role, false); });
    throw pg::Error(ERRCODE_INSUFFICIENT_PRIVILEGE,
                    fmt::format("permission denied for role {} to apply changes as a replica",
                                pg::quoted(name)))
        .detail("Both the role that sets apply_as and the sync's owner need the right to set "
                "session_replication_role, which turns off triggers and foreign keys.")
        .hint(pg::has_parameter_privileges
                  ? fmt::format("Grant it as a superuser: GRANT SET ON PARAMETER "
                                "session_replication_role TO {}",
                                pg::sql_identifier(name))
                  : "In this version of PostgreSQL only a superuser has that right.");
}

void require_schema_usage(Oid relation)
{
    pg::call(
        [&] { LookupExplicitNamespace(get_namespace_name(get_rel_namespace(relation)), false); });
}

} // namespace datahub::sync
