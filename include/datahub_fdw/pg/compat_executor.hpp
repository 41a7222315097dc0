// The part of compat.hpp that needs the executor's headers. These may ereport.
#pragma once

#include "datahub_fdw/pg/compat.hpp"

extern "C" {
#include "access/genam.h"
#include "access/tableam.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
}

namespace datahub::pg {

// Gives the state a range table of one entry, and returns where that keeps its updated columns.
// Columns are offset as in a RangeTblEntry.
inline Bitmapset **init_range_table(EState *estate, RangeTblEntry *entry, Bitmapset *inserted)
{
#if PG_VERSION_NUM >= 160000
    List *permissions = NIL;
    RTEPermissionInfo *columns = addRTEPermissionInfo(&permissions, entry);
#else
    RangeTblEntry *columns = entry;
#endif
    columns->insertedCols = inserted;
#if PG_VERSION_NUM >= 180000
    ExecInitRangeTable(estate, lappend(NIL, entry), permissions, bms_make_singleton(1));
#elif PG_VERSION_NUM >= 160000
    ExecInitRangeTable(estate, lappend(NIL, entry), permissions);
#else
    ExecInitRangeTable(estate, lappend(NIL, entry));
#endif
    return &columns->updatedCols;
}

// Null if the table is laid out as the root of its partitions is, or was not reached by routing.
inline TupleConversionMap *map_from_root(ResultRelInfo *table, [[maybe_unused]] EState *estate)
{
    if (table->ri_RootResultRelInfo == nullptr)
        return nullptr;
#if PG_VERSION_NUM >= 160000
    return ExecGetRootToChildMap(table, estate);
#else
    return table->ri_RootToPartitionMap;
#endif
}

inline IndexScanDesc begin_index_scan(Relation table, Relation index, Snapshot snapshot, int keys)
{
#if PG_VERSION_NUM >= 180000
    return index_beginscan(table, index, snapshot, nullptr, keys, 0);
#else
    return index_beginscan(table, index, snapshot, keys, 0);
#endif
}

// Returns the deferrable indexes that must check the row again.
inline List *index_inserted_row(ResultRelInfo *table, TupleTableSlot *row, EState *estate)
{
#if PG_VERSION_NUM >= 160000
    return ExecInsertIndexTuples(table, row, estate, false, false, nullptr, NIL, false);
#else
    return ExecInsertIndexTuples(table, row, estate, false, false, nullptr, NIL);
#endif
}

// Waits for other writers of the old row. On success, makes the index entries that are needed.
inline TM_Result update_row(ResultRelInfo *table, ItemPointer old, TupleTableSlot *row,
                            EState *estate, Snapshot snapshot, List **to_recheck)
{
    TM_FailureData failure;
    LockTupleMode lock;
#if PG_VERSION_NUM >= 160000
    TU_UpdateIndexes indexes = TU_None;
#else
    bool indexes = false;
#endif
    TM_Result result =
        table_tuple_update(table->ri_RelationDesc, old, row, estate->es_output_cid, snapshot,
                           InvalidSnapshot, true, &failure, &lock, &indexes);
#if PG_VERSION_NUM >= 160000
    if (result == TM_Ok && indexes != TU_None)
        *to_recheck = ExecInsertIndexTuples(table, row, estate, true, false, nullptr, NIL,
                                            indexes == TU_Summarizing);
#else
    if (result == TM_Ok && indexes)
        *to_recheck = ExecInsertIndexTuples(table, row, estate, true, false, nullptr, NIL);
#endif
    return result;
}

// Row triggers.

// The caller has locked the old row, so the EPQState is never used. False skips the update.
inline bool fire_before_update(ResultRelInfo *table, ItemPointer old, TupleTableSlot *row,
                               EState *estate)
{
    EPQState unused{};
#if PG_VERSION_NUM >= 180000
    return ExecBRUpdateTriggers(estate, &unused, table, old, nullptr, row, nullptr, nullptr, false);
#elif PG_VERSION_NUM >= 160000
    return ExecBRUpdateTriggers(estate, &unused, table, old, nullptr, row, nullptr, nullptr);
#elif PG_VERSION_NUM >= 150000
    return ExecBRUpdateTriggers(estate, &unused, table, old, nullptr, row, nullptr);
#else
    return ExecBRUpdateTriggers(estate, &unused, table, old, nullptr, row);
#endif
}

// The same for a delete.
inline bool fire_before_delete(ResultRelInfo *table, ItemPointer old, EState *estate)
{
    EPQState unused{};
#if PG_VERSION_NUM >= 180000
    return ExecBRDeleteTriggers(estate, &unused, table, old, nullptr, nullptr, nullptr, nullptr,
                                false);
#elif PG_VERSION_NUM >= 160000
    return ExecBRDeleteTriggers(estate, &unused, table, old, nullptr, nullptr, nullptr, nullptr);
#else
    return ExecBRDeleteTriggers(estate, &unused, table, old, nullptr, nullptr);
#endif
}

inline void queue_after_update(ResultRelInfo *table, ItemPointer old, TupleTableSlot *row,
                               EState *estate, List *to_recheck)
{
#if PG_VERSION_NUM >= 150000
    ExecARUpdateTriggers(estate, table, nullptr, nullptr, old, nullptr, row, to_recheck, nullptr,
                         false);
#else
    ExecARUpdateTriggers(estate, table, old, nullptr, row, to_recheck, nullptr);
#endif
}

inline void queue_after_delete(ResultRelInfo *table, ItemPointer old, EState *estate)
{
#if PG_VERSION_NUM >= 150000
    ExecARDeleteTriggers(estate, table, old, nullptr, nullptr, false);
#else
    ExecARDeleteTriggers(estate, table, old, nullptr, nullptr);
#endif
}

} // namespace datahub::pg
