// Conditions on _shard, _sequence and _system_time, which narrow what a scan asks for.
//
// They only reduce what is read: the executor still tests every row against the whole WHERE clause.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "datahub_fdw/source/source.hpp"

extern "C" {
#include "nodes/execnodes.h"
#include "nodes/pathnodes.h"
}

namespace datahub::fdw {

// A range of integers, to which both ends belong.
struct Interval {
    int64_t low = std::numeric_limits<int64_t>::min();
    int64_t high = std::numeric_limits<int64_t>::max();

    bool operator==(const Interval &) const = default;
};

// Ascending and disjoint, and none is empty.
using Intervals = std::vector<Interval>;

// Sorts any intervals, and merges those with fewer than `bridged` integers between them.
Intervals unite(std::vector<Interval> intervals, uint64_t bridged = 0);

Intervals intersect(const Intervals &a, const Intervals &b);
bool contains(const Intervals &intervals, int64_t value);

// For the planner, inside pg::call. A condition that follows from the clause and is made of AND, OR
// and comparisons with such a column on the left, or null if there is none.
Expr *seek_condition(PlannerInfo *root, const RelOptInfo *rel, const Source &source, Expr *clause);

// The column of `rel` that the expression is, if it can be sought; otherwise Origin::Field.
Origin sought_column(Index rel, const Source &source, const Node *expression);

// The same for the left side of a seek condition; Origin::Field for AND and OR.
Origin compared_column(Index rel, const Source &source, const Expr *condition);

// Seek conditions at run time.
class Seek {
public:
    Seek(List *conditions, const Source &source, ForeignScanState *scan);

    // Computes the values that the columns are compared with. Before the plan runs, leave out the
    // conditions that take a value from another of its nodes, or whose value may yet change.
    void evaluate(bool plan_is_running);

    // The values that the column may have, in any shard or in one. Times are in milliseconds.
    Intervals allowed(Origin column, std::optional<int> shard = {}) const;

private:
    struct Condition {
        std::vector<Condition> parts; // none for a comparison
        bool any_part = false;        // OR, as against AND

        Origin column = Origin::Field;
        int strategy = 0;
        ExprState *argument = nullptr;
        Oid argument_type = InvalidOid; // of the elements, if it is an array
        bool array = false;
        bool needs_running_plan = false;
        Intervals values;
    };

    Condition compile(Expr *expression, const Source &source) const;
    void evaluate(Condition &condition, bool plan_is_running) const;
    static Intervals allowed(const Condition &condition, Origin column, std::optional<int> shard);

    ForeignScanState *scan_;
    Condition all_;
};

// The conditions as SQL, for EXPLAIN. `context` is a deparse context for the scan's plan.
std::string describe_seek(List *conditions, List *context);

} // namespace datahub::fdw
