#include "datahub_fdw/sync/plan/reordering.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/sync/plan/expression.hpp"

extern "C" {
#include "access/detoast.h"
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
}

namespace datahub::sync {
namespace {

// A B-tree refuses entries of about a third of a page. This leaves room for the other columns.
constexpr size_t sure_to_fit_an_index = BLCKSZ / 8;

bool contains(const std::vector<AttrNumber> &columns, AttrNumber column)
{
    return std::ranges::binary_search(columns, column);
}

// At worst each value is padded, and each that can leave the row is replaced by a pointer.
bool every_row_fits_a_page(const Target &target)
{
    size_t bytes = MAXALIGN(SizeofHeapTupleHeader + BITMAPLEN(target.descriptor()->natts));
    for (const AttrNumber column : target.columns()) {
        const Form_pg_attribute form = target.column(column);
        if (form->attlen < 0 && form->attstorage == TYPSTORAGE_PLAIN)
            return false;
        bytes += MAXALIGN(form->attlen < 0 ? TOAST_POINTER_SIZE : form->attlen);
    }
    return bytes <= MaxHeapTupleSize;
}

} // namespace

TableLeeway::TableLeeway(const Target &target, const WriteShape &shape)
{
    inspect_columns(target, shape);
    pg::call([&] {
        List *family = find_all_inheritors(target.relid(), AccessShareLock, nullptr);
        // A row may belong nowhere, or meet a constraint that only one partition has.
        if (target.relation()->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ||
            target.relation()->rd_rel->relispartition || list_length(family) > 1)
            limit(Leeway::ByKey);
        has_heirs_ =
            target.relation()->rd_rel->relkind == RELKIND_RELATION && list_length(family) > 1;
        for (int i = 0; i < list_length(family); i++) {
            Relation member = table_open(list_nth_oid(family, i), NoLock);
            inspect_relation(member, family);
            table_close(member, NoLock);
        }
    });
}

void TableLeeway::inspect_columns(const Target &target, const WriteShape &shape)
{
    for (const AttrNumber column : target.columns()) {
        const Form_pg_attribute form = target.column(column);
        if (!target.is_key(column) && !contains(shape.overwritten, column))
            overwrite_replaces_ = false;

        if (contains(shape.filled, column)) {
            if (form->attnotnull)
                not_null_.push_back(column);
        } else if (form->attgenerated != '\0') {
            limit(Leeway::ByKey);
            defaults_show_ = true;
        } else {
            keeps_columns_ |= !contains(shape.overwritten, column);
            pg::call([&] { inspect_default(build_column_default(target.relation(), column)); });
        }
    }
    // Whether an update is refused depends on the row that it finds.
    if (!shape.immutable.empty())
        limit(Leeway::ByKey);
    if (!every_row_fits_a_page(target))
        limit(Leeway::ByKey);
}

void TableLeeway::inspect_default(Node *value)
{
    // Rows would draw other numbers from a sequence.
    if (contain_volatile_functions(value)) {
        limit(Leeway::InOrder);
        defaults_show_ = true;
    }
    if (may_run_queries(value))
        limit(Leeway::OneByOne);
}

void TableLeeway::inspect_relation(Relation relation, List *family)
{
    const TupleConstr *constraints = RelationGetDescr(relation)->constr;
    if (constraints != nullptr && constraints->num_check > 0) {
        limit(Leeway::ByKey);
        defaults_show_ = true;
    }
    // These may look at the table's other rows.
    if (relation->rd_rel->relrowsecurity || relation->rd_rules != nullptr ||
        checks_may_run_queries(RelationGetDescr(relation)))
        limit(Leeway::OneByOne);

    for (int i = 0; relation->trigdesc != nullptr && i < relation->trigdesc->numtriggers; i++)
        inspect_trigger(relation->trigdesc->triggers[i], family);

    List *indexes = RelationGetIndexList(relation);
    for (int i = 0; i < list_length(indexes); i++) {
        Relation index = index_open(list_nth_oid(indexes, i), AccessShareLock);
        inspect_index(relation, index);
        index_close(index, AccessShareLock);
    }
}

void TableLeeway::inspect_trigger(const Trigger &trigger, List *family)
{
    if (!TRIGGER_FOR_ROW(trigger.tgtype) || trigger.tgenabled == TRIGGER_DISABLED)
        return;
    // Foreign keys are checked when the statement ends. That is as good as at once if the other
    // end is another table, and what it refers to here is the key, which no update changes.
    const int side = RI_FKey_trigger_type(trigger.tgfoid);
    bool harmless = side != RI_TRIGGER_NONE && !list_member_oid(family, trigger.tgconstrrelid);
    if (harmless && side == RI_TRIGGER_PK) {
        Relation index = index_open(trigger.tgconstrindid, AccessShareLock);
        harmless = index->rd_index->indisprimary;
        index_close(index, AccessShareLock);
    }
    limit(harmless ? Leeway::InOrder : Leeway::OneByOne);
}

void TableLeeway::inspect_index(Relation table, Relation index)
{
    const auto *form = index->rd_index;
    if (!form->indisprimary && (form->indisunique || form->indisexclusion))
        limit(Leeway::InOrder);
    if (index->rd_rel->relam != BTREE_AM_OID || RelationGetIndexExpressions(index) != NIL ||
        RelationGetIndexPredicate(index) != NIL)
        limit(Leeway::ByKey);

    for (int i = 0; leeway_ == Leeway::Folded && i < form->indnatts; i++) {
        const AttrNumber column = form->indkey.values[i];
        if (TupleDescAttr(RelationGetDescr(table), column - 1)->attlen == -1)
            indexed_varlenas_.push_back(column);
    }
}

bool TableLeeway::can_fold_away(const Row &row) const
{
    size_t indexed_bytes = 0;
    for (const AttrNumber column : indexed_varlenas_)
        if (!row.nulls[column - 1])
            indexed_bytes += VARSIZE_ANY(DatumGetPointer(row.values[column - 1]));
    return indexed_bytes <= sure_to_fit_an_index &&
           std::ranges::none_of(not_null_,
                                [&](AttrNumber column) { return row.nulls[column - 1]; });
}

} // namespace datahub::sync
