// Which table each event goes to. A sync with one target is the case of one route.
#pragma once

#include "datahub_fdw/sync/apply/row_builder.hpp"
#include "datahub_fdw/sync/order/merger.hpp"
#include "datahub_fdw/sync/plan/plan_cache.hpp"
#include "datahub_fdw/sync/write/policy.hpp"

namespace datahub::sync {

// A target, locked and ready for this transaction.
struct Destination {
    explicit Destination(std::shared_ptr<const TablePlan> plan);

    const std::shared_ptr<const TablePlan> plan;
    WritePolicy policy;
    // An expression may query the target, so each row must be written before the next is made.
    const bool expressions_see_target;
};

struct Route {
    Destination &to;
    RowBuilder builder;
};

// Lives within a transaction, in the memory context that was current when it was made.
class Router {
public:
    // Throws the set-up mistakes of the sync's target. Needs as_sync().
    Router(PlanCache &plans, const client::Topic &topic);

    Route &route(const SourceTable &) { return route_; }

    const SyncConfig &config() const { return plans_.config(); }
    const client::Topic &topic() const { return topic_; }
    MergeRules merge_rules() const;

private:
    PlanCache &plans_;
    const client::Topic &topic_;
    Destination destination_;
    Route route_;
};

// Makes deferred constraints fail with the row that breaks them, until the transaction ends.
void check_constraints_at_once();

} // namespace datahub::sync
