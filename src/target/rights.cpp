#include <set>

#include "datahub_fdw/catalog/sync_config.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/target/rights.hpp"

extern "C" {
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
}

namespace datahub::sync {
namespace {

Oid least_role(Oid role, std::span<const Oid> relations)
{
    for (const Oid relation : with_ancestors(relations))
        role = lesser_role(role, owner_of(relation));
    return role;
}

bool has_user_types(const Source &source)
{
    return !std::ranges::all_of(source.columns, is_builtin_type, &SourceColumn::type);
}

} // namespace

Oid lesser_role(Oid role, Oid owner)
{
    return pg::call([&] {
        return has_privs_of_role(role, owner) && !has_privs_of_role(owner, role) ? owner : role;
    });
}

Oid owner_of(Oid relation)
{
    return pg::call([&] {
        HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relation));
        if (!HeapTupleIsValid(tuple))
            elog(ERROR, "cache lookup failed for relation %u", relation);
        const Oid owner = reinterpret_cast<Form_pg_class>(GETSTRUCT(tuple))->relowner;
        ReleaseSysCache(tuple);
        return owner;
    });
}

std::vector<Oid> with_ancestors(std::span<const Oid> relations)
{
    std::vector<Oid> all(relations.begin(), relations.end());
    std::set<Oid> known(all.begin(), all.end());
    pg::call([&] {
        Relation catalog = table_open(InheritsRelationId, AccessShareLock);
        for (size_t i = 0; i < all.size(); i++) {
            ScanKeyData child;
            ScanKeyInit(&child, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ,
                        ObjectIdGetDatum(all[i]));
            SysScanDesc scan =
                systable_beginscan(catalog, InheritsRelidSeqnoIndexId, true, nullptr, 1, &child);
            while (HeapTuple tuple = systable_getnext(scan))
                if (const Oid parent =
                        reinterpret_cast<Form_pg_inherits>(GETSTRUCT(tuple))->inhparent;
                    known.insert(parent).second)
                    all.push_back(parent);
            systable_endscan(scan);
        }
        table_close(catalog, AccessShareLock);
    });
    return all;
}

Oid role_for(const Sync &sync, const Properties &properties, std::span<const Oid> relations)
{
    return properties.run_as_owner ? sync.owner : least_role(sync.owner, relations);
}

void run_as(const Sync &sync, Oid role, const std::function<void()> &body)
{
    if (role == GetUserId())
        return body();
    try {
        pg::as_role(role, body);
    } catch (pg::Error &error) {
        if (error.sqlstate() == ERRCODE_INSUFFICIENT_PRIVILEGE)
            error.hint(fmt::format(
                "{}{}Code that a table's owner controls runs as that owner. If you trust that role "
                "with all the rights of the sync's owner: {}",
                error.hint(), error.hint().empty() ? "" : "\n",
                set_sync_property_command(sync, "run_as_owner", "on")));
        throw;
    }
}

std::string harmless_type_name(Oid source, Oid type, int32 typmod)
{
    const auto is_trusted = [](Oid role) { return has_privs_of_role(role, GetUserId()); };
    const auto is_harmless = [&](Oid candidate) {
        HeapTuple tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(candidate));
        if (!HeapTupleIsValid(tuple))
            elog(ERROR, "cache lookup failed for type %u", candidate);
        const Oid owner = reinterpret_cast<Form_pg_type>(GETSTRUCT(tuple))->typowner;
        ReleaseSysCache(tuple);
        return is_trusted(owner);
    };
    const Oid chooser = owner_of(source);
    pg::call([&] {
        if (is_trusted(chooser) || is_harmless(type))
            return;
        type = getBaseTypeAndTypmod(type, &typmod);
        if (!is_harmless(type))
            std::tie(type, typmod) = std::pair(TEXTOID, -1);
    });
    return pg::type_name(type, typmod);
}

void as_source_owner(const SyncConfig &config, const std::function<void()> &body)
{
    const Sync &sync = config.sync;
    const bool runs_its_code = has_user_types(config.source) &&
                               role_for(sync, config.properties, sync.source) != sync.owner;
    run_as(sync, runs_its_code ? lesser_role(GetUserId(), owner_of(sync.source)) : GetUserId(),
           body);
}

Oid author_of(const SyncConfig &config, Oid table)
{
    const Sync &sync = config.sync;
    const Oid author = owner_of(table);
    const char *obstacle = pg::call([&]() -> const char * {
        if (!pg::can_become(sync.owner, author))
            return "The sync's owner cannot become that role.";
        if (has_user_types(config.source) && !has_privs_of_role(owner_of(sync.source), author))
            return "The types of the source's columns could run another role's code as that role.";
        return nullptr;
    });
    if (obstacle != nullptr)
        throw pg::Error(ERRCODE_INSUFFICIENT_PRIVILEGE,
                        fmt::format("the filter or mapping of {} must run as the table's owner",
                                    pg::qualified_name(table)))
            .detail(obstacle)
            .hint(fmt::format("Give the sync a filter and a mapping of its own. To copy every row, "
                              "with each column filled by name: {}; {}",
                              set_sync_property_command(sync, "filter", "true"),
                              set_sync_property_command(sync, "mapping", "{}")));
    return author;
}

void as_author(const SyncConfig &config, Oid table, const std::function<void()> &body)
{
    if (table == InvalidOid)
        as_source_owner(config, body);
    else
        pg::as_role(author_of(config, table), body);
}

void as_mirror_owner(const SyncConfig &config, const std::function<void()> &body)
{
    run_as(config.sync, role_for(config.sync, config.properties, config.sync.target), body);
}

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
