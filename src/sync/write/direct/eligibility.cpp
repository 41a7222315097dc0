#include <map>

#include "datahub_fdw/sync/write/direct/eligibility.hpp"

#include "datahub_fdw/pg/compat_executor.hpp"
#include "datahub_fdw/sync/plan/expression.hpp"

extern "C" {
#include "access/relation.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "commands/extension.h"
#include "rewrite/rewriteHandler.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
}

namespace datahub::sync::direct {
namespace {

// Their planner hooks send rows elsewhere, and nothing on the table itself is sure to tell.
constexpr const char *rerouting_extensions[] = {"citus", "timescaledb", "pg_pathman"};

bool is_builtin(Oid object)
{
    return object < FirstNormalObjectId;
}

const char *session_obstacle(const Target &target)
{
    if (XactReadOnly || IsInParallelMode())
        return "the transaction cannot write";
    if (IsolationUsesXactSnapshot() && !target.key().empty())
        return "the isolation level is above read committed";
    if (ExecutorCheckPerms_hook != nullptr)
        return "a module audits or restricts access to tables";
    for (const char *name : rerouting_extensions)
        if (OidIsValid(get_extension_oid(name, true)))
            return "an extension in this database reroutes writes";
    return nullptr;
}

const char *shape_obstacle(const Target &target, const WriteShape &shape)
{
    if (!shape.immutable.empty())
        return "an identity column cannot be updated";
    for (int number = 1; number <= target.descriptor()->natts; ++number) {
        if (target.column(number)->attisdropped || std::ranges::binary_search(shape.filled, number))
            continue;
        if (may_run_queries(build_column_default(target.relation(), number)))
            return "a default calls a function that may run queries";
    }
    return nullptr;
}

const char *index_obstacle(Oid index)
{
    HeapTuple entry = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index));
    if (!HeapTupleIsValid(entry))
        return "an index is being dropped";
    bool excludes = reinterpret_cast<Form_pg_index>(GETSTRUCT(entry))->indisexclusion;
    ReleaseSysCache(entry);
    if (excludes)
        return "it has an exclusion constraint";

    entry = SearchSysCache1(RELOID, ObjectIdGetDatum(index));
    if (!HeapTupleIsValid(entry))
        return "an index is being dropped";
    Oid method = reinterpret_cast<Form_pg_class>(GETSTRUCT(entry))->relam;
    ReleaseSysCache(entry);
    return is_builtin(method) ? nullptr : "an index has an extension's access method";
}

const char *storage_obstacle(Relation table)
{
    if (table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
        return nullptr;
    if (table->rd_rel->relkind != RELKIND_RELATION || table->rd_rel->relam != HEAP_TABLE_AM_OID)
        return "it is not stored as a heap";
    if (table->rd_rel->relhassubclass &&
        find_inheritance_children(RelationGetRelid(table), NoLock) != NIL)
        return "other tables inherit from it";
    return nullptr;
}

const char *table_obstacle(Relation table)
{
    // Foreign keys in either direction and deferrable constraints are triggers too.
    if (table->trigdesc != nullptr)
        return "it has triggers or foreign keys";
    if (table->rd_rules != nullptr)
        return "it has rules";
    if (table->rd_rel->relrowsecurity)
        return "it has row security";
    if (const char *obstacle = storage_obstacle(table))
        return obstacle;
    if (OidIsValid(getExtensionOfObject(RelationRelationId, RelationGetRelid(table))))
        return "it belongs to an extension";

    if (checks_may_run_queries(RelationGetDescr(table)))
        return "a constraint calls a function that may run queries";
    List *indexes = RelationGetIndexList(table);
    for (int i = 0; i < list_length(indexes); ++i)
        if (const char *obstacle = index_obstacle(list_nth_oid(indexes, i)))
            return obstacle;
    return nullptr;
}

// Opening thousands of partitions for each batch would cost more than the batch. So the verdict on
// them is kept until the relation cache reports a change to one.
struct Verdict {
    const char *obstacle;
    std::vector<Oid> tables; // sorted
};

std::map<Oid, Verdict> verdicts_by_root;

void forget_verdicts(Datum, Oid changed)
{
    std::erase_if(verdicts_by_root, [changed](const auto &entry) {
        return !OidIsValid(changed) || std::ranges::binary_search(entry.second.tables, changed);
    });
}

void remember_verdict(Oid root, const char *obstacle, const List *tables)
{
    static bool listening = false;
    if (!listening)
        CacheRegisterRelcacheCallback(forget_verdicts, 0);
    listening = true;

    Verdict verdict{obstacle, {}};
    for (int i = 0; i < list_length(tables); ++i)
        verdict.tables.push_back(list_nth_oid(tables, i));
    std::ranges::sort(verdict.tables);
    verdicts_by_root[root] = std::move(verdict);
}

const char *partitions_obstacle(Oid root)
{
    if (auto known = verdicts_by_root.find(root); known != verdicts_by_root.end())
        return known->second.obstacle;

    List *tables = find_all_inheritors(root, NoLock, nullptr);
    const char *obstacle = nullptr;
    for (int i = 0; i < list_length(tables) && obstacle == nullptr; ++i) {
        // SQL would not wait for a partition that gets no rows.
        Oid oid = list_nth_oid(tables, i);
        if (!ConditionalLockRelationOid(oid, AccessShareLock))
            return "a partition is locked";
        if (Relation table = try_relation_open(oid, NoLock)) {
            obstacle = table_obstacle(table);
            relation_close(table, NoLock);
        }
        UnlockRelationOid(oid, AccessShareLock);
    }
    remember_verdict(root, obstacle, tables);
    return obstacle;
}

} // namespace

const char *find_obstacle(const Target &target, const WriteShape &shape)
{
    if (const char *obstacle = session_obstacle(target))
        return obstacle;
    if (const char *obstacle = table_obstacle(target.relation()))
        return obstacle;
    if (const char *obstacle = shape_obstacle(target, shape))
        return obstacle;
    if (target.relation()->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
        return nullptr;
    // Routing checks the table's own bounds, for which the key of a delete may not be enough.
    if (target.relation()->rd_rel->relispartition)
        return "it is both partitioned and a partition";
    return partitions_obstacle(target.relid());
}

void confirm_partition(Relation root, Relation partition)
{
    if (table_obstacle(partition) == nullptr)
        return;
    verdicts_by_root.erase(RelationGetRelid(root));
    ereport(
        ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
        errmsg("partition \"%s\" was altered concurrently", RelationGetRelationName(partition)));
}

} // namespace datahub::sync::direct
