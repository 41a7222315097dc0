// Finds rows of one table by primary key.
#pragma once

#include "datahub_fdw/sync/direct/statement.hpp"

namespace datahub::sync::direct {

// It sees by an MVCC snapshot, as DELETE does. A dirty snapshot would show rows that others are
// still inserting, but can miss one that they are updating, and a delete would then be lost.
class KeyProbe {
public:
    void prepare(const Statement &statement, ResultRelInfo *table);

    // The row with the same key, or null. It lasts until the next call.
    TupleTableSlot *find(const Row &row);
    // Gives up the snapshot and the pins. The next find() sees what has been committed since.
    void release();

    Snapshot snapshot() const { return snapshot_; }
    Relation index() const { return index_; }

private:
    const Target *target_ = nullptr;
    Relation table_ = nullptr;
    Relation index_ = nullptr;
    ScanKey keys_ = nullptr;
    TupleTableSlot *found_ = nullptr;
    MemoryContext memory_ = nullptr;
    Snapshot snapshot_ = nullptr;
    IndexScanDesc scan_ = nullptr;
};

} // namespace datahub::sync::direct
