// What each event does to a row. Every decision about the meaning of a write is made here.
#pragma once

#include "datahub_fdw/sync/plan/table_plan.hpp"
#include "datahub_fdw/sync/write/key_order.hpp"
#include "datahub_fdw/sync/write/writer.hpp"

namespace datahub::sync {

// An event in the target's terms. An image that is missing, or that `filter` excludes, is empty.
struct Edit {
    Row before; // only its key
    Row after;
};

// One statement of the law of replay.
struct Step {
    const Write *write;
    Row row;
};

// Lives within a transaction. Call its functions inside pg::call.
class WritePolicy {
public:
    explicit WritePolicy(const TablePlan &plan);
    WritePolicy(const WritePolicy &) = delete;
    WritePolicy &operator=(const WritePolicy &) = delete;

    void add_steps(const Edit &edit, std::vector<Step> &steps);

    // Leaves out those steps of one key that make no difference. Needs Reordering::Folded.
    void fold(std::vector<Step> &steps) const;

    // Whether rows come with their key. If not, there are only inserts.
    bool has_key() const { return has_key_; }
    Reordering reordering() const { return reordering_; }
    // Why the direct writer cannot be used, as a clause for a message; null if it can.
    const char *needs_sql() const { return needs_sql_; }
    KeyOrder &keys() { return keys_; }

private:
    const TablePlan &plan_;
    const bool has_key_;
    KeyOrder keys_;
    Reordering reordering_;
    const char *needs_sql_;
    // Whether overwriting a row is the same as deleting and inserting it.
    bool overwrite_replaces_;

    Write overwrite_;
    Write insert_;
    Write update_;
    const Write delete_{Write::Kind::Delete};
    const Write *for_insert_ = &insert_;
    const Write *for_update_ = &overwrite_;
};

} // namespace datahub::sync
