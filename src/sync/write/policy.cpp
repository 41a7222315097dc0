#include "datahub_fdw/sync/write/policy.hpp"

namespace datahub::sync {
namespace {

Write overwrite_of(const TablePlan &plan)
{
    const Target &target = plan.target;
    Write write{Write::Kind::Upsert, plan.filled, plan.overwritten()};
    for (const AttrNumber column : plan.filled)
        if (target.column(column)->attidentity == ATTRIBUTE_IDENTITY_ALWAYS &&
            !target.is_key(column))
            write.immutable.push_back(column);

    // With nothing else to set, an update that someone watches sets a key column to itself.
    const bool watched = plan.traits.has_triggers || !write.immutable.empty();
    for (const Target::KeyColumn &key : target.key())
        if (watched && write.updated.empty() && !target.is_generated(key.number) &&
            target.column(key.number)->attidentity != ATTRIBUTE_IDENTITY_ALWAYS)
            write.updated.push_back(key.number);
    return write;
}

} // namespace

WritePolicy::WritePolicy(const TablePlan &plan)
    : plan_(plan), has_key_(plan.key_is_filled()), keys_(plan.target),
      reordering_(plan.traits.reordering), needs_sql_(plan.traits.needs_sql),
      overwrite_(overwrite_of(plan)), insert_{plan.keyed() ? Write::Kind::Upsert
                                                           : Write::Kind::Insert,
                                              plan.filled},
      update_(overwrite_)
{
    const Target &target = plan.target;
    if (plan.keyed() && plan.properties.upsert_mode != UpsertMode::Ignore)
        for_insert_ = &overwrite_;

    auto is_kept = [&](AttrNumber column) {
        return !target.is_key(column) && !target.is_generated(column) &&
               !contains(overwrite_.updated, column);
    };
    overwrite_replaces_ = std::ranges::none_of(target.columns(), is_kept);

    // An upsert serves as an update unless a trigger, or the row that it first makes, could tell.
    update_.kind = Write::Kind::Update;
    update_.fallback = &overwrite_;
    if (!update_.updated.empty() && (reordering_ == Reordering::OneByOne || plan.traits.has_heirs ||
                                     (!overwrite_replaces_ && plan.traits.defaults_show)))
        for_update_ = &update_;

    // Whether such an update is refused depends on the row that it finds.
    if (!overwrite_.immutable.empty()) {
        reordering_ = std::min(reordering_, Reordering::ByKey);
        needs_sql_ = "an identity column cannot be updated";
    }
    if (plan.keyed() && !has_key_)
        needs_sql_ = "defaults make its key";
}

void WritePolicy::add_steps(const Edit &edit, std::vector<Step> &steps)
{
    if (edit.before && edit.after && keys_.compare(edit.before, edit.after) == 0)
        return steps.push_back({for_update_, edit.after});
    if (edit.before)
        steps.push_back({&delete_, edit.before});
    if (edit.after)
        steps.push_back({for_insert_, edit.after});
}

// At most a delete and a write remain.
void WritePolicy::fold(std::vector<Step> &steps) const
{
    std::optional<Step> deletion;
    std::optional<Step> write;
    for (const Step &step : steps) {
        if (step.write == &delete_) {
            deletion = step;
            write.reset();
        } else if (!plan_.traits.surely_accepts(step.row, step.write->filled)) {
            return;
        } else if (step.write != &insert_ || !write) {
            write = step;
        }
    }
    if (deletion && write && overwrite_replaces_) {
        deletion.reset();
        write->write = &overwrite_;
    }
    steps.clear();
    for (const auto &step : {deletion, write})
        if (step)
            steps.push_back(*step);
}

} // namespace datahub::sync
