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

    // UPDATE and DELETE pass over the rows for which these are false.
    bool is_updatable(TupleTableSlot *old) { return holds(updatable_, old); }
    bool is_deletable(TupleTableSlot *old) { return holds(deletable_, old); }
    // These raise an error, so that the change is tried again through SQL, which has the last word.
    void check_inserted(TupleTableSlot *row) { require(inserted_, row); }
    void check_conflict(TupleTableSlot *old) { require(updatable_, old); }
    void check_updated(TupleTableSlot *row) { require(updated_, row); }

private:
    struct Condition {
        List *clauses = NIL;
        // Made at the first use, since that takes the privilege to execute their functions.
        ExprState *state = nullptr;
    };

    bool holds(Condition &condition, TupleTableSlot *row)
    {
        return condition.clauses == NIL || evaluate(condition, row);
    }

    void require(Condition &condition, TupleTableSlot *row)
    {
        if (!holds(condition, row))
            elog(ERROR, "a row security policy refuses a row");
    }

    bool evaluate(Condition &condition, TupleTableSlot *row);

    EState *estate_ = nullptr;
    Condition inserted_, updatable_, updated_, deletable_;
};

} // namespace datahub::sync::direct
