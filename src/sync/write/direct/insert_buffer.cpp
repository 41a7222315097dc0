#include "datahub_fdw/sync/write/direct/insert_buffer.hpp"

namespace datahub::sync::direct {
namespace {

// As in COPY: enough to fill several pages, and few enough to stay in the processor's cache.
constexpr size_t max_rows = 1000;
constexpr size_t max_bytes = 65536;

} // namespace

void InsertBuffer::begin(EState *estate)
{
    estate_ = estate;
    MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
    bulk_ = GetBulkInsertState();
    MemoryContextSwitchTo(caller);
}

void InsertBuffer::end()
{
    FreeBulkInsertState(bulk_);
}

void InsertBuffer::aim_at(ResultRelInfo *table, TupleDesc layout)
{
    if (table != table_)
        ReleaseBulkInsertStatePin(bulk_);
    table_ = table;
    layout_ = layout;
}

TupleTableSlot *InsertBuffer::next_slot()
{
    if (rows_ == slots_.size()) {
        MemoryContext caller = MemoryContextSwitchTo(estate_->es_query_cxt);
        slots_.push_back(MakeTupleTableSlot(nullptr, &TTSOpsHeapTuple));
        MemoryContextSwitchTo(caller);
    }
    TupleTableSlot *slot = slots_[rows_];
    if (slot->tts_tupleDescriptor != layout_)
        ExecSetSlotDescriptor(slot, layout_);
    return ExecClearTuple(slot);
}

void InsertBuffer::keep(TupleTableSlot *slot)
{
    bytes_ += ExecFetchSlotHeapTuple(slot, true, nullptr)->t_len;
    if (++rows_ == max_rows || bytes_ >= max_bytes)
        flush();
}

void InsertBuffer::flush()
{
    if (rows_ == 0)
        return;
    // As in COPY, only this call runs in short-lived memory, since it leaks.
    MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate_));
    table_multi_insert(table_->ri_RelationDesc, slots_.data(), static_cast<int>(rows_),
                       estate_->es_output_cid, 0, bulk_);
    MemoryContextSwitchTo(caller);
    for (TupleTableSlot *slot : std::span(slots_).first(rows_)) {
        if (table_->ri_NumIndices > 0) {
            CHECK_FOR_INTERRUPTS();
            list_free(pg::index_inserted_row(table_, slot, estate_));
            ResetPerTupleExprContext(estate_);
        }
        ExecClearTuple(slot);
    }
    // A row that is being built stays the next one.
    if (rows_ < slots_.size())
        std::swap(slots_[0], slots_[rows_]);
    rows_ = 0;
    bytes_ = 0;
}

} // namespace datahub::sync::direct
