#include "datahub_fdw/sync/apply/applier.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/apply/value_warnings.hpp"
#include "datahub_fdw/sync/error_policy.hpp"

extern "C" {
#include "executor/executor.h"
#include "optimizer/optimizer.h"
}

namespace datahub::sync {
namespace {

// After a failure, another may be near, and all that is written before it is written in vain.
constexpr size_t shortest_span = 16;

void evaluate_defaults(const TablePlan &plan)
{
    for (const AttrNumber column : plan.target.columns()) {
        auto *value = reinterpret_cast<Expr *>(plan.target.default_of(column));
        bool isnull = false;
        if (value != nullptr && !contains(plan.filled, column) && !plan.target.is_generated(column))
            ExecEvalExpr(ExecInitExpr(expression_planner(value), nullptr),
                         CreateStandaloneExprContext(), &isnull);
    }
}

// When an integer column has outgrown its sequence, for example, any record would fail.
bool a_default_fails(const TablePlan &plan, const pg::Error &error)
{
    if (ERRCODE_TO_CATEGORY(error.sqlstate()) == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION)
        return false;
    const std::optional<pg::Error> again =
        pg::attempt([&] { plan.as_writer([&] { pg::call([&] { evaluate_defaults(plan); }); }); });
    if (again && is_environmental(*again))
        throw pg::Error(*again);
    return again && again->sqlstate() == error.sqlstate();
}

Failure describe(const Change &change, const AttemptPlace &place, pg::Error error)
{
    if (place.change == nullptr) {
        const bool bad_record = is_about_values(error) && !a_default_fails(*place.plan, error);
        return {change, change.last(), "", std::move(error), bad_record};
    }
    // Some input functions report bad text in these ways too.
    const bool bad_record =
        is_about_values(error) ||
        (!place.build.in_expression && (error.sqlstate() == ERRCODE_SYNTAX_ERROR ||
                                        error.sqlstate() == ERRCODE_STATEMENT_TOO_COMPLEX));
    return {change, place.build.entry ? place.build.entry : change.last(),
            place.build.column != nullptr ? place.build.column : "", std::move(error), bad_record};
}

} // namespace

std::string Failure::summary() const
{
    return fmt::format("{}{}{}{}",
                       column.empty() ? "" : fmt::format("column {}: ", pg::quoted(column)),
                       error.message(), error.detail().empty() ? "" : "\n", error.detail());
}

size_t Applier::apply(std::span<const Change> changes,
                      const std::function<bool(const Failure &)> &on_failure)
{
    size_t done = 0;
    size_t clean_from = 0;
    size_t suspects_begin = 0; // while done < suspects_end, one of these changes is known to fail
    size_t suspects_end = 0;
    AttemptPlace place;
    ValueWarnings warnings(router_.config(), place);
    while (done < changes.size()) {
        size_t end = std::min(changes.size(), done + span_);
        if (done < suspects_begin)
            end = suspects_begin;
        else if (done < suspects_end)
            end = done + std::max<size_t>(1, (suspects_end - done) / 2);

        place = {};
        std::optional<pg::Error> error =
            pg::attempt([&] { Attempt::run(router_, changes.subspan(done, end - done), place); });
        if (!error) {
            if (done >= suspects_end)
                span_ = std::min(longest_span, span_ * 2);
            done = end;
        } else if (is_environmental(*error) || place.plan == nullptr) {
            throw pg::Error(*error);
        } else if (end - done > 1) {
            suspects_begin = place.change != nullptr ? place.change - changes.data() : done;
            suspects_end = place.change != nullptr ? suspects_begin + 1 : end;
        } else if (on_failure(describe(changes[done], place, std::move(*error)))) {
            span_ = std::clamp((done - clean_from) / 4, shortest_span, longest_span);
            suspects_end = clean_from = ++done;
        } else {
            break;
        }
    }
    warnings.store();
    return done;
}

} // namespace datahub::sync
