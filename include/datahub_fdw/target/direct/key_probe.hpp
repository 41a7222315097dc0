// Finds rows of one table by key.
#pragma once

#include "datahub_fdw/target/direct/statement.hpp"

namespace datahub::sync::direct {

// A range of the key's first column in which the index had no entry. Keys that ascend, as new ones
// often do, fall into one such range by the thousand, and need no search each.
class KeyGap {
public:
    void prepare(Relation table, Relation index);

    bool holds(Datum value) const;
    // After a search in vain, looks for a gap that begins there, if that seems to pay.
    void note_miss(Datum value, Snapshot snapshot);
    void note_hit() { misses_ = 0; }
    // A gap says nothing about a later snapshot.
    void forget();

private:
    bool less(Datum left, Datum right) const;

    Relation table_ = nullptr;
    Relation index_ = nullptr; // null if the type of the column is not supported
    FmgrInfo *compare_ = nullptr;
    ScanKeyData above_{};
    ScanDirection upward_ = ForwardScanDirection; // toward greater values
    std::optional<Datum> low_;                    // both ends are exclusive
    std::optional<Datum> high_;                   // none at the end of the index
    int misses_ = 0;
};

// It sees by an MVCC snapshot, as DELETE does. A dirty snapshot would show rows that others are
// still inserting, but can miss one that they are updating, and a delete would then be lost.
class KeyProbe {
public:
    void prepare(const Statement &statement, ResultRelInfo *table);

    // The row with the same key, or null. It lasts until the next call. The scan allocates in the
    // current context, which must last until release().
    TupleTableSlot *find(const Row &row);
    // Gives up the snapshot and the pins.
    void release();
    // The next find() sees what others have committed since the last, and what triggers have done.
    void catch_up();

    Snapshot snapshot() const { return snapshot_; }
    Relation index() const { return index_; }

private:
    const Target *target_ = nullptr;
    Relation table_ = nullptr;
    Relation index_ = nullptr;
    ScanKey keys_ = nullptr;
    TupleTableSlot *found_ = nullptr;
    Snapshot snapshot_ = nullptr;
    IndexScanDesc scan_ = nullptr;
    KeyGap gap_;
};

} // namespace datahub::sync::direct
