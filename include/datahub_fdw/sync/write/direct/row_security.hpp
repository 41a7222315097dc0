// The policies that SQL would apply to the target, as conditions on the rows of one heap.
#pragma once

#include "datahub_fdw/pg/compat_executor.hpp"

namespace datahub::sync::direct {

// Each list must hold of a row. All are empty if the current role is not under row security.
struct Policies {
    // `reads_rows` is whether an INSERT has ON CONFLICT, and so is held to SELECT's policies too.
    static Policies of(Relation target, bool reads_rows);

    List *inserted = NIL;
    List *updatable = NIL;
    List *updated = NIL;
    List *deletable = NIL;
};

class RowSecurity {
public:
    // `table` is the target, or one of its partitions.
    void prepare(const Policies &policies, Relation target, Relation table, EState *estate);

    // These raise an error, so that the change is tried again through SQL, which has the last word.
    void check_inserted(TupleTableSlot *row) const { require(inserted_, row); }
    void check_updatable(TupleTableSlot *old) const { require(updatable_, old); }
    void check_updated(TupleTableSlot *row) const { require(updated_, row); }
    // DELETE passes over a row that it may not see.
    bool is_deletable(TupleTableSlot *old) const { return holds(deletable_, old); }

private:
    bool holds(ExprState *condition, TupleTableSlot *row) const
    {
        if (condition == nullptr)
            return true;
        context_->ecxt_scantuple = row;
        return ExecQual(condition, context_);
    }

    void require(ExprState *condition, TupleTableSlot *row) const
    {
        if (!holds(condition, row))
            elog(ERROR, "a row security policy refuses a row");
    }

    ExprContext *context_ = nullptr;
    ExprState *inserted_ = nullptr;
    ExprState *updatable_ = nullptr;
    ExprState *updated_ = nullptr;
    ExprState *deletable_ = nullptr;
};

} // namespace datahub::sync::direct
