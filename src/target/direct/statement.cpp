#include "datahub_fdw/target/direct/statement.hpp"
#include "datahub_fdw/pg/compat.hpp"

extern "C" {
#include "access/sysattr.h"
#include "access/table.h"
#include "commands/trigger.h"
#include "nodes/makefuncs.h"
#include "parser/parse_coerce.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "utils/expandeddatum.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
}

namespace datahub::sync::direct {
namespace {

Bitmapset *column_set(const std::vector<AttrNumber> &columns)
{
    Bitmapset *set = nullptr;
    for (AttrNumber number : columns)
        set = bms_add_member(set, number - FirstLowInvalidHeapAttributeNumber);
    return set;
}

// The plan has checked the other privileges. It does not ask for this one on a key column that an
// update sets to itself. The change is tried again through SQL, which has its own error.
void check_may_update(Oid table, const Columns &columns)
{
    if (pg_class_aclcheck(table, GetUserId(), ACL_UPDATE) == ACLCHECK_OK)
        return;
    for (const AttrNumber number : columns)
        if (pg_attribute_aclcheck(table, number, GetUserId(), ACL_UPDATE) != ACLCHECK_OK)
            elog(ERROR, "no privilege to update column %d", number);
}

// The place in a PartitionDesc of the partition whose bounds hold these values, or -1.
// A unique key includes the partition key, so they are plain columns and never NULL.
int bounded_partition(PartitionKey key, PartitionBoundInfo bounds, Datum *values)
{
    bool equal = false;
    if (key->strategy == PARTITION_STRATEGY_HASH) {
        bool nulls[PARTITION_MAX_KEYS] = {};
        uint64 hash = compute_partition_hash_value(key->partnatts, key->partsupfunc,
                                                   key->partcollation, values, nulls);
        return bounds->indexes[hash % bounds->nindexes];
    }
    if (key->strategy == PARTITION_STRATEGY_LIST) {
        int bound =
            partition_list_bsearch(key->partsupfunc, key->partcollation, bounds, values[0], &equal);
        return bound >= 0 && equal ? bounds->indexes[bound] : -1;
    }
    int below = partition_range_datum_bsearch(key->partsupfunc, key->partcollation, bounds,
                                              key->partnatts, values, &equal);
    return bounds->indexes[below + 1];
}

// ExecFindPartition() can only answer this with an error.
bool has_partition_for(const Row &row, Relation root, Relation table, PartitionDirectory directory)
{
    PartitionDesc partitions = PartitionDirectoryLookup(directory, table);
    if (partitions->nparts == 0)
        return false;

    PartitionKey key = RelationGetPartitionKey(table);
    Datum values[PARTITION_MAX_KEYS] = {};
    for (int i = 0; i < key->partnatts; ++i) {
        int number = key->partattrs[i];
        if (table != root)
            number = attnameAttNum(root, NameStr(*attnumAttName(table, number)), false);
        values[i] = row.values[number - 1];
    }
    int place = bounded_partition(key, partitions->boundinfo, values);
    if (place < 0)
        place = partitions->boundinfo->default_index;
    if (place < 0 || partitions->is_leaf[place])
        return place >= 0;

    Relation child = table_open(partitions->oids[place], RowExclusiveLock);
    bool found = has_partition_for(row, root, child, directory);
    table_close(child, NoLock);
    return found;
}

} // namespace

void store_row(const Row &row, TupleTableSlot *slot)
{
    std::copy_n(row.values, slot->tts_tupleDescriptor->natts, slot->tts_values);
    std::copy_n(row.nulls, slot->tts_tupleDescriptor->natts, slot->tts_isnull);
    ExecStoreVirtualTuple(slot);
}

void Statement::begin()
{
    MemoryContext caller = MemoryContextSwitchTo(CurTransactionContext);
    estate_ = CreateExecutorState();
    MemoryContextSwitchTo(estate_->es_query_cxt);

    // The columns decide what an error may show of a row, which triggers with UPDATE OF fire, and
    // which indexes get a hint that their key is unchanged.
    RangeTblEntry *entry = makeNode(RangeTblEntry);
    entry->rtekind = RTE_RELATION;
    entry->relid = target_.relid();
    entry->relkind = target_.is_partitioned() ? RELKIND_PARTITIONED_TABLE : RELKIND_RELATION;
    entry->rellockmode = RowExclusiveLock;
    updated_ = pg::init_range_table(estate_, entry, column_set(plan_.filled));
    root_ = makeNode(ResultRelInfo);
    ExecInitResultRelation(estate_, root_, 1);
    may_be_published_ = pg::database_has_publications();
    if (entry->relkind == RELKIND_PARTITIONED_TABLE)
        prepare_routing();
    else
        ExecOpenIndices(root_, false);
    MemoryContextSwitchTo(caller);
}

void Statement::prepare_defaults(const Write &write, std::vector<Default> &defaults) const
{
    for (const AttrNumber number :
         write.kind == Write::Kind::Update ? write.updated : target_.columns()) {
        if (target_.is_generated(number) || contains(write.filled, number))
            continue;
        Node *value = target_.default_of(number);
        // A column with no default stays NULL, if its domain allows that.
        if (const Oid type = target_.column(number)->atttypid;
            value == nullptr && get_typtype(type) == TYPTYPE_DOMAIN)
            value = coerce_to_domain(reinterpret_cast<Node *>(makeNullConst(
                                         getBaseType(type), -1, get_typcollation(type))),
                                     InvalidOid, -1, type, COERCION_IMPLICIT, COERCE_IMPLICIT_CAST,
                                     -1, false);
        if (value != nullptr)
            defaults.push_back(
                {number - 1, ExecPrepareExpr(reinterpret_cast<Expr *>(value), estate_)});
    }
}

void Statement::prepare_routing()
{
    modify_ = makeNode(ModifyTableState);
    modify_->ps.state = estate_;
    modify_->operation = CMD_INSERT;
    modify_->mt_nrels = 1;
    modify_->resultRelInfo = root_;
    modify_->rootResultRelInfo = root_;
    routing_ = ExecSetupPartitionTupleRouting(estate_, root_->ri_RelationDesc);
    routed_row_ = ExecInitExtraTupleSlot(estate_, layout(), &TTSOpsVirtual);
}

void Statement::end()
{
    ExecResetTupleTable(estate_->es_tupleTable, false);
    if (routing_ != nullptr)
        ExecCleanupTupleRouting(modify_, routing_);
    ExecCloseResultRelations(estate_);
    ExecCloseRangeTableRelations(estate_);
    FreeExecutorState(estate_);
}

void Statement::turn_to(const Write &write)
{
    const auto [found, is_new] = writes_.try_emplace(&write);
    if (is_new) {
        MemoryContext caller = MemoryContextSwitchTo(estate_->es_query_cxt);
        check_may_update(target_.relid(), write.updated);
        found->second.updated = column_set(write.updated);
        if (write.kind != Write::Kind::Delete)
            prepare_defaults(write, found->second.defaults);
        MemoryContextSwitchTo(caller);
    }
    current_ = &found->second;
    *updated_ = current_->updated;
}

void Statement::fill_defaults(std::span<const Row> rows, MemoryContext memory)
{
    ExprContext *context = GetPerTupleExprContext(estate_);
    MemoryContext caller = MemoryContextSwitchTo(memory);
    for (const Row &row : rows)
        for (const Default &each : current_->defaults) {
            bool &isnull = row.nulls[each.index];
            const Datum value = ExecEvalExpr(each.expression, context, &isnull);
            // A function in a constraint could change a writable array in place.
            const int length = TupleDescAttr(layout(), each.index)->attlen;
            row.values[each.index] = MakeExpandedObjectReadOnly(value, isnull, length);
        }
    MemoryContextSwitchTo(caller);
}

ResultRelInfo *Statement::route(const Row &row)
{
    ResetPerTupleExprContext(estate_);
    store_row(row, ExecClearTuple(routed_row_));
    return ExecFindPartition(modify_, root_, routing_, routed_row_, estate_);
}

ResultRelInfo *Statement::route_key(const Row &row)
{
    Relation root = root_->ri_RelationDesc;
    MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate_));
    bool found = has_partition_for(row, root, root, estate_->es_partition_directory);
    MemoryContextSwitchTo(caller);
    return found ? route(row) : nullptr;
}

void Statement::fire_after_triggers(ResultRelInfo *table)
{
    // ExecGetTriggerResultRel() is the only user of this list, and would search all of it each
    // time.
    if (List *routed = list_truncate(estate_->es_tuple_routing_result_relations, 1))
        linitial(routed) = table;
    AfterTriggerEndQuery(estate_);
    // It would keep a buffer pinned in every partition.
    if (table->ri_TrigOldSlot != nullptr)
        ExecClearTuple(table->ri_TrigOldSlot);
}

} // namespace datahub::sync::direct
