#include "datahub_fdw/sync/plan/target.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/text.hpp"

extern "C" {
#include "access/genam.h"
#include "access/nbtree.h"
#include "access/relation.h"
#include "catalog/catalog.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "utils/lsyscache.h"
}

namespace datahub::sync {
namespace {

pg::Error unfit(Oid relid, const char *what, std::string why, std::string hint)
{
    return pg::Error(ERRCODE_WRONG_OBJECT_TYPE,
                     "cannot sync into " + std::string(what) + " " + pg::qualified_name(relid))
        .detail(std::move(why))
        .hint(std::move(hint));
}

void check_storage(Oid relid)
{
    const char kind = pg::call([&] { return get_rel_relkind(relid); });
    if (kind == RELKIND_FOREIGN_TABLE)
        throw unfit(relid, "foreign table",
                    "Its rows would not commit together with the sync's positions.",
                    "Sync into an ordinary table. The source is the first argument.");
    if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
        throw unfit(relid, kind == RELKIND_VIEW || kind == RELKIND_MATVIEW ? "view" : "relation",
                    "Only a table has the key and the storage that exactly-once replay needs.",
                    "Sync into an ordinary or partitioned table.");

    const char persistence = pg::call([&] { return get_rel_persistence(relid); });
    if (persistence == RELPERSISTENCE_UNLOGGED)
        throw unfit(relid, "unlogged table",
                    "A crash would empty it, while the sync's positions stayed.",
                    "ALTER TABLE " + pg::qualified_name(relid) + " SET LOGGED");
    if (persistence == RELPERSISTENCE_TEMP)
        throw unfit(relid, "temporary table", "Its rows would not last as the sync's positions do.",
                    "Sync into a permanent table, or use INSERT ... SELECT from the source.");
}

void check_relation(Relation relation)
{
    const Oid relid = RelationGetRelid(relation);
    if (IsSystemRelation(relation) || relid < FirstNormalObjectId)
        throw unfit(relid, "system catalog", "PostgreSQL keeps its own state there.",
                    "Sync into a table of your own.");
    if (RelationGetNamespace(relation) ==
        pg::call([] { return get_namespace_oid("datahub", true); }))
        throw unfit(relid, "bookkeeping table", "The extension keeps its own state in that schema.",
                    "Sync into a table of your own.");
    check_storage(relid);
    if (relation->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
        return;
    List *family = pg::call([&] { return find_all_inheritors(relid, AccessShareLock, nullptr); });
    for (int i = 1; i < list_length(family); i++)
        check_storage(list_nth_oid(family, i));
}

bool has_one_image(Relation index, int column)
{
    const Oid type = index->rd_opcintype[column];
    const Oid test = get_opfamily_proc(index->rd_opfamily[column], type, type, BTEQUALIMAGE_PROC);
    // char(n) claims to have one, but without a length it keeps trailing spaces.
    return test != InvalidOid && type != BPCHAROID && type != INTERVALOID &&
           DatumGetBool(
               OidFunctionCall1Coll(test, index->rd_indcollation[column], ObjectIdGetDatum(type)));
}

} // namespace

Target::Target(Oid relid)
    : relation_(pg::call([&] { return relation_open(relid, RowExclusiveLock); })),
      name_(pg::qualified_name(relid))
{
    check_relation(relation_);
    read_key();
}

Target::~Target()
{
    // After an error, the abort closes it.
    if (std::uncaught_exceptions() == exceptions_)
        relation_close(relation_, NoLock);
}

std::vector<AttrNumber> Target::columns() const
{
    std::vector<AttrNumber> numbers;
    for (int number = 1; number <= descriptor()->natts; number++)
        if (!column(static_cast<AttrNumber>(number))->attisdropped)
            numbers.push_back(static_cast<AttrNumber>(number));
    return numbers;
}

bool Target::is_key(AttrNumber number) const
{
    return std::ranges::find(key_, number, &KeyColumn::number) != key_.end();
}

void Target::read_key()
{
    List *indexes = pg::call([&] { return RelationGetIndexList(relation_); });
    for (int i = 0; i < list_length(indexes); i++) {
        Relation index =
            pg::call([&] { return index_open(list_nth_oid(indexes, i), AccessShareLock); });
        const auto *form = index->rd_index;
        if (form->indisprimary && (!form->indimmediate || index->rd_rel->relam != BTREE_AM_OID))
            throw pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                            "cannot sync into " + name_ + ", whose primary key is " +
                                (form->indimmediate ? "temporal" : "deferrable"))
                .detail("INSERT ... ON CONFLICT cannot use such a key.")
                .hint("Drop the primary key, and add it again as a plain one.");
        pg::call([&] {
            for (int k = 0; form->indisprimary && k < form->indnkeyatts; k++) {
                const Oid family = index->rd_opfamily[k];
                const Oid type = index->rd_opcintype[k];
                const KeyColumn column{
                    form->indkey.values[k], index->rd_indcollation[k],
                    get_opfamily_member(family, type, type, BTLessStrategyNumber),
                    get_opfamily_member(family, type, type, BTEqualStrategyNumber),
                    has_one_image(index, k)};
                key_.push_back(column);
                key_index_ = RelationGetRelid(index);
            }
            index_close(index, NoLock);
        });
    }
}

void require_some_privilege(Oid relation, AclMode mode, const char *privilege)
{
    const bool allowed = pg::call([&] {
        return pg_class_aclcheck(relation, GetUserId(), mode) == ACLCHECK_OK ||
               pg_attribute_aclcheck_all(relation, GetUserId(), mode, ACLMASK_ANY) == ACLCHECK_OK;
    });
    if (!allowed)
        throw missing_privilege(relation, privilege);
}

pg::Error missing_privilege(Oid relation, const std::string &privilege)
{
    const std::string name = pg::qualified_name(relation);
    const std::string role =
        pg::sql_identifier(pg::call([] { return GetUserNameFromId(GetUserId(), false); }));
    return pg::Error(ERRCODE_INSUFFICIENT_PRIVILEGE, "permission denied for table " + name)
        .detail("The sync runs as " + role + ", and needs " + privilege + ".")
        .hint("GRANT " + privilege + " ON " + name + " TO " + role);
}

} // namespace datahub::sync
