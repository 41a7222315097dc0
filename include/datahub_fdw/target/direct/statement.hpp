// What the executor would set up for an INSERT into the target: defaults and routing.
//
// Like all of this folder, it runs inside pg::call(). What it takes from PostgreSQL is given back
// by end(), or else by the rollback of the subtransaction.
#pragma once

#include <map>

#include "datahub_fdw/pg/compat_executor.hpp"
#include "datahub_fdw/target/plan.hpp"
#include "datahub_fdw/target/policy.hpp"

extern "C" {
#include "executor/execPartition.h"
}

namespace datahub::sync::direct {

class Statement {
public:
    explicit Statement(const TablePlan &plan) : plan_(plan), target_(plan.target) {}

    void begin();
    void end();

    Row row_in_hand; // while it is being routed or written

    const TablePlan &plan() const { return plan_; }
    const Target &target() const { return target_; }
    EState *estate() const { return estate_; }
    ResultRelInfo *root() const { return root_; }
    // Slots need not pin this copy of the target's descriptor.
    TupleDesc layout() const { return target_.descriptor(); }
    bool is_partitioned() const { return routing_ != nullptr; }
    bool may_be_published() const { return may_be_published_; }

    // Call it before the rows of a write are filled or written.
    void turn_to(const Write &write);
    // Gives the unfilled columns their values, which are allocated in `memory`.
    void fill_defaults(std::span<const Row> rows, MemoryContext memory);
    // The partition that the row belongs in; an error if there is none.
    ResultRelInfo *route(const Row &row);
    // The partition that a row with this key would be in, or null.
    ResultRelInfo *route_key(const Row &row);
    // Ends what AfterTriggerBeginQuery() began, for a row that was written to this table.
    void fire_after_triggers(ResultRelInfo *table);

private:
    struct Default {
        int index;
        ExprState *expression;
    };

    struct PreparedWrite {
        Bitmapset *updated = nullptr;
        std::vector<Default> defaults;
    };

    void prepare_defaults(const Write &write, std::vector<Default> &defaults) const;
    void prepare_routing();

    const TablePlan &plan_;
    const Target &target_;
    EState *estate_ = nullptr;
    ResultRelInfo *root_ = nullptr;
    bool may_be_published_ = true;
    Bitmapset **updated_ = nullptr; // in the range table
    std::map<const Write *, PreparedWrite> writes_;
    const PreparedWrite *current_ = nullptr;
    ModifyTableState *modify_ = nullptr;
    PartitionTupleRouting *routing_ = nullptr;
    TupleTableSlot *routed_row_ = nullptr;
};

// Puts a row into a slot that is laid out as the target is. The values are not copied.
void store_row(const Row &row, TupleTableSlot *slot);

} // namespace datahub::sync::direct
