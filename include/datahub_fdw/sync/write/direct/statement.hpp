// What the executor would set up for an INSERT into the target: defaults and partition routing.
//
// Like all of this folder, it runs inside pg::call(). What it takes from PostgreSQL is given back
// by end(), or else by the rollback of the subtransaction.
#pragma once

#include "datahub_fdw/pg/compat_executor.hpp"
#include "datahub_fdw/sync/write/writer.hpp"

extern "C" {
#include "executor/execPartition.h"
}

namespace datahub::sync::direct {

class Statement {
public:
    Statement(const Target &target, WriteShape shape) : target_(target), shape_(std::move(shape)) {}

    void begin();
    void end();

    const Target &target() const { return target_; }
    const WriteShape &shape() const { return shape_; }
    EState *estate() const { return estate_; }
    ResultRelInfo *root() const { return root_; }
    // The target's descriptor, in a copy that slots need not pin.
    TupleDesc layout() const { return layout_; }
    bool is_partitioned() const { return routing_ != nullptr; }
    // Whether an update leaves nothing of the old row.
    bool overwrites_whole_row() const { return overwrites_whole_row_; }

    // Gives the unfilled columns their values, which are allocated in `memory`.
    void fill_defaults(const Row &row, MemoryContext memory);
    // The partition that the row belongs in; an error if there is none.
    ResultRelInfo *route(const Row &row);
    // The partition that a row with this key would be in, or null.
    ResultRelInfo *route_key(const Row &row);

private:
    struct Default {
        int index;
        ExprState *expression;
    };

    void prepare_defaults();
    void prepare_routing();

    const Target &target_;
    const WriteShape shape_;
    EState *estate_ = nullptr;
    ResultRelInfo *root_ = nullptr;
    TupleDesc layout_ = nullptr;
    bool overwrites_whole_row_ = false;
    std::vector<Default> defaults_;
    ModifyTableState *plan_ = nullptr;
    PartitionTupleRouting *routing_ = nullptr;
    TupleTableSlot *routed_row_ = nullptr;
};

// Puts a row into a slot that is laid out as the target is. The values are not copied.
void store_row(const Row &row, TupleTableSlot *slot);

} // namespace datahub::sync::direct
