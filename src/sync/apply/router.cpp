#include "datahub_fdw/sync/apply/router.hpp"

extern "C" {
#include "commands/trigger.h"
}

namespace datahub::sync {
namespace {

bool expressions_may_run_queries(const TablePlan &plan)
{
    auto may = [](Expr *expression) {
        return pg::call([&] { return may_run_queries(reinterpret_cast<Node *>(expression)); });
    };
    return may(plan.filter) || std::ranges::any_of(plan.sources, may, &ColumnSource::expression);
}

} // namespace

Destination::Destination(std::shared_ptr<const TablePlan> given)
    : plan(std::move(given)), policy(*plan),
      expressions_see_target(expressions_may_run_queries(*plan))
{
}

Router::Router(PlanCache &plans, const client::Topic &topic)
    : plans_(plans), topic_(topic),
      destination_(plans.lock_and_get(config().sync.target)), route_{destination_,
                                                                     {*destination_.plan, topic}}
{
}

MergeRules Router::merge_rules() const
{
    return {.by_time = destination_.plan->keyed(),
            .has_pairs = config().format().has_pairs,
            .key_fields = route_.builder.key_fields(),
            .batch_size = static_cast<size_t>(config().properties.batch_size),
            .pair_timeout = config().properties.pair_timeout};
}

void check_constraints_at_once()
{
    pg::call([] { AfterTriggerSetState(makeNode(ConstraintsSetStmt)); });
}

} // namespace datahub::sync
