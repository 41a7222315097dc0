#include "datahub_fdw/sync/write/direct/table_writer.hpp"

extern "C" {
#include "executor/nodeModifyTable.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"
}

namespace datahub::sync::direct {
namespace {

// False if another transaction changed the row first, so that it must be looked for again.
bool succeeded(TM_Result result)
{
    if (result != TM_Ok && result != TM_Updated && result != TM_Deleted)
        elog(ERROR, "unexpected result %d of changing a row", result);
    return result == TM_Ok;
}

// Rows that were sorted by key lie all over the batch's memory. A row's arrays are fetched in time
// to tell where its values are.
[[gnu::always_inline]] inline void prefetch_after(std::span<const Row> rows, TupleDesc layout)
{
    constexpr int values_per_line = 64 / sizeof(Datum);
    if (rows.size() <= 2)
        return;
    for (int i = 0; i < layout->natts; i += values_per_line)
        __builtin_prefetch(&rows[2].values[i]);
    __builtin_prefetch(rows[2].nulls);
    for (int i = 0; i < layout->natts; ++i)
        if (!TupleDescAttr(layout, i)->attbyval && !rows[1].nulls[i])
            __builtin_prefetch(DatumGetPointer(rows[1].values[i]));
}

} // namespace

void TableWriter::begin()
{
    EState *estate = statement_.estate();
    Relation relation = table_->ri_RelationDesc;
    // The plan was made before we locked the partition. The next one will see the change.
    if (table_ != statement_.root() &&
        why_table_needs_sql(relation, statement_.plan().properties.apply_as) != nullptr)
        ereport(
            ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
            errmsg("partition \"%s\" was altered concurrently", RelationGetRelationName(relation)));

    MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
    layout_ = statement_.layout();
    if (TupleConversionMap *map = pg::map_from_root(table_, estate)) {
        root_columns_ = map->attrMap;
        layout_ = CreateTupleDescCopy(RelationGetDescr(relation));
    }
    if (!statement_.target().key().empty()) {
        probe_.prepare(statement_, table_);
        merged_ = ExecInitExtraTupleSlot(estate, layout_, &TTSOpsHeapTuple);
        for (Relation index : std::span(table_->ri_IndexRelationDescs, table_->ri_NumIndices))
            has_other_unique_index_ |= index != probe_.index() && index->rd_index->indisunique;
    }
    MemoryContextSwitchTo(caller);
}

void TableWriter::prepare_for(const Write &write)
{
    const Target &target = statement_.target();
    write_ = &write;
    overwritten_.clear();
    overwrites_whole_row_ = true;
    version_ = mark_ = 0;
    for (int i = 0; i < layout_->natts; ++i) {
        const AttrNumber number = root_columns_ != nullptr ? root_columns_->attnums[i] : i + 1;
        if (number != InvalidAttrNumber && number == write.version)
            version_ = i + 1;
        if (number != InvalidAttrNumber && number == write.only_if_marked)
            mark_ = i + 1;
        if (contains(write.updated, number))
            overwritten_.push_back(i);
        else if (contains(target.columns(), number) && !target.is_generated(number))
            overwrites_whole_row_ &= std::ranges::any_of(target.key(), [&](const auto &key) {
                return key.number == number && key.one_image;
            });
    }
    if (write.kind == Write::Kind::Delete || !write.updated.empty())
        CheckCmdReplicaIdentity(table_->ri_RelationDesc,
                                write.kind == Write::Kind::Delete ? CMD_DELETE : CMD_UPDATE);
}

size_t TableWriter::write(const Write &write, std::span<const Row> rows)
{
    if (&write != write_)
        prepare_for(write);
    EState *estate = statement_.estate();
    buffer_.aim_at(table_, layout_);
    MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
    for (size_t i = 0; i < rows.size(); ++i) {
        CHECK_FOR_INTERRUPTS();
        if (write.kind != Write::Kind::Insert)
            prefetch_after(rows.subspan(i), statement_.layout());
        write_one(rows[i]);
        ResetPerTupleExprContext(estate);
    }
    buffer_.flush();
    probe_.release();
    MemoryContextSwitchTo(caller);
    return std::exchange(found_, 0);
}

void TableWriter::write_one(const Row &row)
{
    if (write_->kind == Write::Kind::Insert)
        buffer_.keep(propose(row));
    else if (write_->kind == Write::Kind::Delete)
        remove(row);
    else if (write_->kind == Write::Kind::Update)
        update(row);
    else if (write_->updated.empty())
        insert_if_absent(row);
    else
        overwrite(row);
}

void TableWriter::insert_if_absent(const Row &row)
{
    TupleTableSlot *proposed = propose(row);
    while (TupleTableSlot *found = probe_.find(row)) {
        if (is_settled(found))
            return;
        probe_.release();
    }
    buffer_.keep(proposed);
}

void TableWriter::overwrite(const Row &row)
{
    TupleTableSlot *proposed = propose(row);
    for (; TupleTableSlot *old = probe_.find(row); probe_.release()) {
        // An earlier insert must meet the unique value that this update is about to give up.
        if (has_other_unique_index_)
            buffer_.flush();
        if (leaves_alone(old, row)
                ? is_settled(old)
                : succeeded(pg::update_row(table_, &old->tts_tid,
                                           overwrites_whole_row_ ? proposed : merge(old, proposed),
                                           statement_.estate(), probe_.snapshot())))
            return;
    }
    buffer_.keep(proposed);
}

void TableWriter::update(const Row &row)
{
    for (; TupleTableSlot *old = probe_.find(row); probe_.release()) {
        if (leaves_alone(old, row) ||
            succeeded(pg::update_row(table_, &old->tts_tid, merge(old, slot_of(row)),
                                     statement_.estate(), probe_.snapshot()))) {
            found_++;
            return;
        }
    }
}

void TableWriter::remove(const Row &row)
{
    for (; TupleTableSlot *old = probe_.find(row); probe_.release()) {
        TM_FailureData failure;
        if (leaves_alone(old, row) ||
            succeeded(table_tuple_delete(table_->ri_RelationDesc, &old->tts_tid,
                                         statement_.estate()->es_output_cid, probe_.snapshot(),
                                         InvalidSnapshot, true, &failure, false)))
            return;
    }
}

bool TableWriter::leaves_alone(TupleTableSlot *old, const Row &row)
{
    bool isnull = false;
    if (mark_ != 0) {
        const Datum mark = slot_getattr(old, mark_, &isnull);
        if (isnull ||
            (TupleDescAttr(layout_, mark_ - 1)->atttypid == BOOLOID && !DatumGetBool(mark)))
            return true;
    }
    if (version_ == 0 || row.nulls[write_->version - 1])
        return false;
    const Datum version = slot_getattr(old, version_, &isnull);
    return !isnull && versions_.is_lower(row.values[write_->version - 1], version);
}

TupleTableSlot *TableWriter::slot_of(const Row &row)
{
    TupleTableSlot *slot = buffer_.next_slot();
    if (root_columns_ == nullptr) {
        store_row(row, slot);
        return slot;
    }
    for (int i = 0; i < layout_->natts; ++i) {
        int number = root_columns_->attnums[i];
        slot->tts_values[i] = number > 0 ? row.values[number - 1] : 0;
        slot->tts_isnull[i] = number == 0 || row.nulls[number - 1];
    }
    return ExecStoreVirtualTuple(slot);
}

// The row as INSERT would store it. It must pass the constraints even if its key is taken.
TupleTableSlot *TableWriter::propose(const Row &row)
{
    TupleTableSlot *slot = slot_of(row);
    complete_and_check(slot);
    return slot;
}

TupleTableSlot *TableWriter::merge(TupleTableSlot *old, TupleTableSlot *proposed)
{
    slot_getallattrs(old);
    slot_getallattrs(proposed);
    store_row({old->tts_values, old->tts_isnull}, ExecClearTuple(merged_));
    for (int i : overwritten_) {
        merged_->tts_values[i] = proposed->tts_values[i];
        merged_->tts_isnull[i] = proposed->tts_isnull[i];
    }
    for (int i = 0; i < layout_->natts; ++i)
        merged_->tts_isnull[i] |= TupleDescAttr(layout_, i)->attisdropped;
    complete_and_check(merged_);
    return merged_;
}

void TableWriter::complete_and_check(TupleTableSlot *row)
{
    EState *estate = statement_.estate();
    Relation relation = table_->ri_RelationDesc;
    row->tts_tableOid = RelationGetRelid(relation);
    if (const TupleConstr *constraints = RelationGetDescr(relation)->constr) {
        if (constraints->has_generated_stored)
            ExecComputeStoredGenerated(table_, estate, row, CMD_INSERT);
        ExecConstraints(table_, row, estate);
    }
    // A routed row is within its partition's bounds already.
    if (relation->rd_rel->relispartition && table_ == statement_.root())
        ExecPartitionCheck(table_, row, estate, true);
}

// Whether the row still stands, with nobody about to change it. If somebody is, this waits for them
// as ON CONFLICT DO NOTHING does, since they may delete it.
bool TableWriter::is_settled(TupleTableSlot *found)
{
    SnapshotData dirty{};
    InitDirtySnapshot(dirty);
    if (!table_tuple_satisfies_snapshot(table_->ri_RelationDesc, found, &dirty))
        return false;
    if (!TransactionIdIsValid(dirty.xmax))
        return true;
    XactLockTableWait(dirty.xmax, table_->ri_RelationDesc, &found->tts_tid, XLTW_InsertIndex);
    return false;
}

} // namespace datahub::sync::direct
