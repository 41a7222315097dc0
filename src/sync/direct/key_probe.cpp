#include "datahub_fdw/sync/direct/key_probe.hpp"

extern "C" {
#include "catalog/partition.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
}

namespace datahub::sync::direct {
namespace {

// The target's key index, or the partition of it that is on this table.
Relation key_index_of(const ResultRelInfo *table, Oid root_index)
{
    for (Relation index : std::span(table->ri_IndexRelationDescs, table->ri_NumIndices)) {
        Oid oid = RelationGetRelid(index);
        if (oid == root_index || (index->rd_rel->relispartition &&
                                  list_member_oid(get_partition_ancestors(oid), root_index)))
            return index;
    }
    elog(ERROR, "table \"%s\" has no index for the primary key",
         RelationGetRelationName(table->ri_RelationDesc));
}

} // namespace

void KeyProbe::prepare(const Statement &statement, ResultRelInfo *table)
{
    target_ = &statement.target();
    table_ = table->ri_RelationDesc;
    index_ = key_index_of(table, target_->key_index());
    memory_ = statement.estate()->es_query_cxt;
    found_ = table_slot_create(table_, &statement.estate()->es_tupleTable);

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

    // A page can only be pruned on the way if we hold no second pin on it.
    ExecClearTuple(found_);
    // The scan allocates as it goes, and expects that memory to last.
    MemoryContext caller = MemoryContextSwitchTo(memory_);
    if (scan_ == nullptr) {
        snapshot_ = RegisterSnapshot(GetTransactionSnapshot());
        scan_ = pg::begin_index_scan(table_, index_, snapshot_, columns);
    }
    index_rescan(scan_, keys_, columns, nullptr, 0);
    bool found = index_getnext_slot(scan_, ForwardScanDirection, found_);
    MemoryContextSwitchTo(caller);
    return found ? found_ : nullptr;
}

void KeyProbe::release()
{
    if (scan_ == nullptr)
        return;
    ExecClearTuple(found_);
    index_endscan(std::exchange(scan_, nullptr));
    UnregisterSnapshot(std::exchange(snapshot_, nullptr));
}

} // namespace datahub::sync::direct
