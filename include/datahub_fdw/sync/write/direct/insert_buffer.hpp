// New rows, gathered so that a page is locked and logged once for all that go on it.
#pragma once

#include "datahub_fdw/pg/compat_executor.hpp"

extern "C" {
#include "access/heapam.h"
}

namespace datahub::sync::direct {

// It serves one table at a time.
class InsertBuffer {
public:
    void begin(EState *estate);
    void end();

    // The buffer must be empty.
    void aim_at(ResultRelInfo *table, TupleDesc layout);
    // An empty slot, in which to build a row that may then be kept. A flush leaves it as it is.
    TupleTableSlot *next_slot();
    // These may reset the per-tuple memory, if the buffer has rows.
    void keep(TupleTableSlot *slot);
    void flush();

private:
    EState *estate_ = nullptr;
    BulkInsertState bulk_ = nullptr;
    ResultRelInfo *table_ = nullptr;
    TupleDesc layout_ = nullptr;
    std::vector<TupleTableSlot *> slots_;
    size_t rows_ = 0;
    size_t bytes_ = 0;
};

} // namespace datahub::sync::direct
