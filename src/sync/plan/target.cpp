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
#include "rewrite/rewriteHandler.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
}

namespace datahub::sync {
namespace {

pg::Error unfit(Oid relid, const char *what, std::string why, std::string hint)
{
    return pg::Error(ERRCODE_WRONG_OBJECT_TYPE,
                     fmt::format("cannot sync into {} {}", what, pg::qualified_name(relid)))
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
                    fmt::format("ALTER TABLE {} SET LOGGED", pg::qualified_name(relid)));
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

// After an error, the abort closes what is open.
Target::Target(Oid relid) : relid_(relid)
{
    Relation table = pg::call([&] { return relation_open(relid, RowExclusiveLock); });
    check_relation(table);
    name_ = pg::qualified_name(relid);
    is_partitioned_ = table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
    pg::call([&] {
        const List *family = find_all_inheritors(relid, AccessShareLock, nullptr);
        for (int i = 0; i < list_length(family); i++)
            family_.push_back(list_nth_oid(family, i));
        descriptor_ = CreateTupleDescCopyConstr(RelationGetDescr(table));
        for (int number = 1; number <= descriptor_->natts; number++) {
            const bool dropped = column(number)->attisdropped;
            defaults_.push_back(dropped ? nullptr : build_column_default(table, number));
            if (!dropped)
                columns_.push_back(number);
        }
    });
    if (is_partitioned_)
        std::ranges::for_each(family_, check_storage);
    read_key(table);
    pg::call([&] { relation_close(table, NoLock); });
}

bool Target::is_serial_or_identity(AttrNumber number) const
{
    const Node *value = strip_implicit_coercions(default_of(number));
    return column(number)->attidentity != '\0' ||
           (value != nullptr && IsA(value, FuncExpr) &&
            reinterpret_cast<const FuncExpr *>(value)->funcid == F_NEXTVAL);
}

bool Target::is_key(AttrNumber number) const
{
    return std::ranges::find(key_, number, &KeyColumn::number) != key_.end();
}

void Target::read_key(Relation table)
{
    List *indexes = pg::call([&] { return RelationGetIndexList(table); });
    for (int i = 0; i < list_length(indexes); i++) {
        Relation index =
            pg::call([&] { return index_open(list_nth_oid(indexes, i), AccessShareLock); });
        const auto *form = index->rd_index;
        if (form->indisprimary && (!form->indimmediate || index->rd_rel->relam != BTREE_AM_OID))
            throw pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                            fmt::format("cannot sync into {}, whose primary key is {}", name_,
                                        form->indimmediate ? "temporal" : "deferrable"))
                .detail("INSERT ... ON CONFLICT cannot use such a key.")
                .hint("Drop the primary key, and add it again as a plain one.");
        pg::call([&] {
            for (int k = 0; form->indisprimary && k < form->indnkeyatts; k++) {
                const Oid family = index->rd_opfamily[k];
                const Oid type = index->rd_opcintype[k];
                key_.push_back({form->indkey.values[k], index->rd_indcollation[k],
                                get_opfamily_member(family, type, type, BTLessStrategyNumber),
                                get_opfamily_member(family, type, type, BTEqualStrategyNumber),
                                has_one_image(index, k)});
                key_index_ = RelationGetRelid(index);
            }
            index_close(index, NoLock);
        });
    }
}

} // namespace datahub::sync
