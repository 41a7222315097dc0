#include "datahub_fdw/target/missing_partitions.hpp"
#include "datahub_fdw/target/partitions.hpp"

extern "C" {
#include "executor/executor.h"
#include "optimizer/optimizer.h"
}

namespace datahub::sync {
namespace {

bool sets_column(const Write &write, AttrNumber column)
{
    return write.kind == Write::Kind::Update ? contains(write.updated, column)
                                             : write.kind != Write::Kind::Delete;
}

// A default such as current_date gives the same value when the row is written.
std::optional<Datum> evaluate_default(const Target &target, AttrNumber column)
{
    auto *expression = reinterpret_cast<Expr *>(target.default_of(column));
    if (expression == nullptr)
        return std::nullopt;
    bool isnull = false;
    const Datum value = pg::call([&] {
        return ExecEvalExpr(ExecInitExpr(expression_planner(expression), nullptr),
                            CreateStandaloneExprContext(), &isnull);
    });
    return isnull ? std::nullopt : std::optional(value);
}

} // namespace

std::optional<MissingPartitions> MissingPartitions::find(const TablePlan &plan,
                                                         std::span<const Step> steps)
{
    const Target &target = plan.target;
    const auto key = target.is_partitioned() ? PeriodKey::of(target.relid()) : std::nullopt;
    if (!key || key->default_partition != InvalidOid)
        return std::nullopt;

    std::vector<Datum> values;
    bool takes_default = false;
    for (const Step &step : steps) {
        if (!sets_column(*step.write, key->column))
            continue;
        const Datum value = step.row.values[key->column - 1];
        if (!contains(step.write->filled, key->column))
            takes_default = true;
        else if (!step.row.nulls[key->column - 1] && (values.empty() || values.back() != value))
            values.push_back(value);
    }
    key->remove_covered(values);
    if (values.empty() && !takes_default)
        return std::nullopt;

    PartitionSettings settings = PartitionSettings::load(target.relid());
    if (!settings.makes_partitions())
        return std::nullopt;
    if (const auto value = takes_default ? evaluate_default(target, key->column) : std::nullopt) {
        values.push_back(*value);
        key->remove_covered(values);
    }
    if (values.empty())
        return std::nullopt;
    return MissingPartitions{std::move(settings), std::move(values)};
}

void MissingPartitions::create() const
{
    for (const std::string &name : create_partitions(settings, values))
        pg::call([&] { elog(DEBUG1, "created partition %s", name.c_str()); });
}

} // namespace datahub::sync
