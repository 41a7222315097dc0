#include "datahub_fdw/target/direct/key_probe.hpp"

extern "C" {
#include "access/nbtree.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
}

namespace datahub::sync::direct {
namespace {

// Looking for a gap costs one more search, so at worst it adds an eighth.
constexpr int misses_before_gap = 8;

// The target's key index, or the partition of it that is on this table.
Relation key_index_of(const ResultRelInfo *table, Oid root_index)
{
    for (Relation index : std::span(table->ri_IndexRelationDescs, table->ri_NumIndices)) {
        Oid oid = RelationGetRelid(index);
        if (oid == root_index || (index->rd_rel->relispartition &&
                                  list_member_oid(get_partition_ancestors(oid), root_index)))
            return index;
    }
    elog(ERROR, "table \"%s\" has no index for the key",
         RelationGetRelationName(table->ri_RelationDesc));
}

} // namespace

void KeyGap::prepare(Relation table, Relation index)
{
    // Values that are passed by reference would have to be copied, and seldom ascend.
    Form_pg_attribute column = TupleDescAttr(RelationGetDescr(index), 0);
    Oid type = index->rd_opcintype[0];
    Oid greater = get_opfamily_member(index->rd_opfamily[0], type, type, BTGreaterStrategyNumber);
    if (!column->attbyval || column->atttypid != type || !OidIsValid(greater))
        return;
    table_ = table;
    index_ = index;
    // A partition's index can have another order than that of its parent.
    upward_ =
        index->rd_indoption[0] & INDOPTION_DESC ? BackwardScanDirection : ForwardScanDirection;
    compare_ = index_getprocinfo(index, 1, BTORDER_PROC);
    ScanKeyEntryInitialize(&above_, 0, 1, BTGreaterStrategyNumber, InvalidOid,
                           index->rd_indcollation[0], get_opcode(greater), 0);
}

bool KeyGap::less(Datum left, Datum right) const
{
    return DatumGetInt32(FunctionCall2Coll(compare_, above_.sk_collation, left, right)) < 0;
}

bool KeyGap::holds(Datum value) const
{
    return low_ && (!high_ || less(value, *high_)) && less(*low_, value);
}

void KeyGap::note_miss(Datum value, Snapshot snapshot)
{
    if (index_ == nullptr || ++misses_ < misses_before_gap)
        return;
    forget();
    above_.sk_argument = value;
    IndexScanDesc scan = pg::begin_index_scan(table_, index_, snapshot, 1);
    scan->xs_want_itup = true;
    index_rescan(scan, &above_, 1, nullptr, 0);
    if (bool null = false; index_getnext_tid(scan, upward_) != nullptr)
        high_ = index_getattr(scan->xs_itup, 1, scan->xs_itupdesc, &null);
    index_endscan(scan);
    low_ = value;
}

void KeyGap::forget()
{
    low_.reset();
    high_.reset();
    misses_ = 0;
}

void KeyProbe::prepare(const Statement &statement, ResultRelInfo *table)
{
    target_ = &statement.target();
    table_ = table->ri_RelationDesc;
    index_ = key_index_of(table, target_->key_index());
    found_ = table_slot_create(table_, &statement.estate()->es_tupleTable);

    gap_.prepare(table_, index_);

    const auto &key = target_->key();
    keys_ = static_cast<ScanKey>(palloc(key.size() * sizeof(ScanKeyData)));
    for (size_t i = 0; i < key.size(); ++i)
        ScanKeyEntryInitialize(&keys_[i], 0, static_cast<AttrNumber>(i + 1), BTEqualStrategyNumber,
                               InvalidOid, key[i].collation, get_opcode(key[i].equals), 0);
}

TupleTableSlot *KeyProbe::find(const Row &row)
{
    const auto &key = target_->key();
    const int columns = static_cast<int>(key.size());
    for (int i = 0; i < columns; ++i)
        keys_[i].sk_argument = row.values[key[i].number - 1];
    // A trigger can make a key NULL, which equals no other. Under NULLS NOT DISTINCT the index then
    // refuses the row if it has such a key, and SQL takes over.
    if (std::ranges::any_of(key, [&](const auto &part) { return row.nulls[part.number - 1]; }) ||
        gap_.holds(keys_[0].sk_argument))
        return nullptr;

    // A page can only be pruned on the way if we hold no second pin on it.
    ExecClearTuple(found_);
    if (scan_ == nullptr) {
        snapshot_ = RegisterSnapshot(GetTransactionSnapshot());
        scan_ = pg::begin_index_scan(table_, index_, snapshot_, columns);
    }
    index_rescan(scan_, keys_, columns, nullptr, 0);
    bool found = index_getnext_slot(scan_, ForwardScanDirection, found_);
    if (found)
        gap_.note_hit();
    else
        gap_.note_miss(keys_[0].sk_argument, snapshot_);
    return found ? found_ : nullptr;
}

void KeyProbe::release()
{
    if (scan_ == nullptr)
        return;
    gap_.forget();
    ExecClearTuple(found_);
    index_endscan(std::exchange(scan_, nullptr));
    UnregisterSnapshot(std::exchange(snapshot_, nullptr));
}

void KeyProbe::catch_up()
{
    release();
    CHECK_FOR_INTERRUPTS();
    // A function in SQL leaves its last command unfinished, so a snapshot would not show it.
    CommandCounterIncrement();
}

} // namespace datahub::sync::direct
