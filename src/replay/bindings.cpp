#include "datahub_fdw/replay/bindings.hpp"
#include "datahub_fdw/catalog/mirror_table.hpp"
#include "datahub_fdw/catalog/source_tables.hpp"
#include "datahub_fdw/replay/routing.hpp"
#include "datahub_fdw/replay/schema_changes.hpp"

extern "C" {
#include "commands/trigger.h"
}

namespace datahub::sync {
namespace {

// With their indexes, and even if all are new, so many fit the default table of locks.
constexpr size_t most_tables_in_batch = 200;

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

Route::Route(Destination &to, const client::Topic &topic, std::shared_ptr<const SourceTable> given,
             Feed &feed)
    : table(std::move(given)), to(to), builder(*to.plan, topic, *table), feed(feed),
      new_members(builder.unmatched())
{
    check_declared_key(*to.plan, *table);
}

Router::Router(PlanCache &plans, const client::Topic &topic) : plans_(plans), topic_(topic)
{
    const Properties &properties = config().properties;
    const Format &format = config().format();
    merge_rules_ = {.by_time = true,
                    .has_pairs = format.has_pairs,
                    .batch_size = static_cast<size_t>(properties.batch_size),
                    .pair_timeout = properties.pair_timeout,
                    .truncates_wait = properties.workers == 1};
    if (properties.is_mirror) {
        plans.lock_and_check();
        merge_rules_.most_tables = most_tables_in_batch;
        return;
    }

    const pg::UseMemory use(memory_.get());
    Destination &to = destination(config().sync.target);
    plans.keep_new_plans();
    only_route_.emplace(to, topic, std::make_shared<SourceTable>(), only_feed_);
    merge_rules_.by_time = to.plan->keyed() || format.has_changes;
    merge_rules_.key_fields = only_route_->builder.key_fields();
    if (format.has_changes || format.has_members || !properties.tables.empty() ||
        !properties.exclude_tables.empty())
        only_route_.reset();
}

Route *Router::route_by_table(const Event &event, const std::function<void()> &close_targets)
{
    Route *route = last_ != nullptr && last_->table.get() == event.table ? last_->route.get()
                                                                         : find_route(event);
    if (route == nullptr || route->new_members.empty())
        return route;

    std::vector<size_t> present;
    std::erase_if(route->new_members, [&](size_t member) {
        if (!is_unchanged(member_cell(event.after, member)))
            present.push_back(member);
        return !present.empty() && present.back() == member;
    });
    const TablePlan &plan = *route->to.plan;
    if (present.empty() || plan.properties.on_new_field() != NewFields::Add) {
        if (!present.empty())
            report_new_members(plan, event, present);
        return route;
    }
    close_targets();
    add_columns(plan, event, present);
    forget_routes();
    return find_route(event);
}

Route *Router::find_route(const Event &event)
{
    if (const auto known = known_.find(event.table); known != known_.end())
        return (last_ = &known->second)->route.get();

    const pg::UseMemory use(memory_.get());
    const SourceName name = name_of(*event.table);
    auto feed = feeds_.find(name);
    if (feed == feeds_.end()) {
        const Oid target = choose_target(name, event);
        // The next change may yet create the table.
        if (target == InvalidOid && event.operation == Operation::Truncate)
            return nullptr;
        feed = feeds_.emplace(name, Feed{target}).first;
    }

    Known known{event.table->shared_from_this(), nullptr};
    if (const Oid target = feed->second.target; target != InvalidOid)
        known.route =
            std::make_unique<Route>(destination(target), topic_, known.table, feed->second);
    columns_held_ += event.table->members.size();
    if (known.route)
        columns_held_ += known.route->to.plan->filled.size();
    last_ = &known_.emplace(event.table, std::move(known)).first->second;
    return last_->route.get();
}

Oid Router::choose_target(const SourceName &name, const Event &event)
{
    const Properties &properties = config().properties;
    if (!is_wanted(properties, name)) {
        if (name.table.empty() && !properties.is_mirror)
            throw unexpected_table(config(), name, std::nullopt);
        return InvalidOid;
    }
    if (properties.is_mirror)
        return mirror_target_for(config(), name, event);
    if (properties.tables.empty()) {
        // A topic of messages is usually for a whole database, so its first table means nothing.
        if (config().format().has_members && !has_name_of_target(config().sync, name))
            throw unexpected_table(config(), name, std::nullopt);
        if (!name.table.empty())
            refuse_merge(name);
    }
    return config().sync.target;
}

// Tables of one name in two databases are different tables.
void Router::refuse_merge(const SourceName &name) const
{
    const Sync &sync = config().sync;
    // Workers that each meet a first table must see each other's.
    if (config().properties.workers > 1 && !last_change_applied(sync.id, name))
        lock_feeds_of(sync.target);
    std::optional<SourceName> other = other_source_table(sync.id, name);
    for (const auto *feeds : {&kept_, &feeds_})
        for (const auto &[source, feed] : *feeds)
            if (feed.target != InvalidOid && !source.table.empty() && source != name)
                other = source;
    if (other && is_wanted(config().properties, *other))
        throw unexpected_table(config(), name, other);
}

Destination &Router::destination(Oid target)
{
    const auto found = destinations_.find(target);
    return found != destinations_.end()
               ? found->second
               : destinations_.try_emplace(target, plans_.lock_and_get(target)).first->second;
}

TimestampTz Router::last_change(const SourceName &name) const
{
    TimestampTz last = last_change_applied(config().sync.id, name).value_or(DT_NOBEGIN);
    for (const auto *feeds : {&kept_, &feeds_})
        if (const auto found = feeds->find(name); found != feeds->end())
            last = std::max(last, found->second.last_change);
    return last;
}

bool Router::is_only_feed(const SourceName &name, Oid target) const
{
    for (const auto *feeds : {&kept_, &feeds_})
        for (const auto &[source, feed] : *feeds)
            if (feed.target == target && source != name)
                return false;
    return !has_other_feed(config().sync, name, target);
}

void Router::keep()
{
    plans_.keep_new_plans();
    for (auto &[name, feed] : feeds_) {
        Feed &kept = kept_[name];
        kept = {feed.target, kept.changes + std::exchange(feed.changes, 0),
                std::max(kept.last_change, feed.last_change)};
    }
}

void Router::roll_back()
{
    if (only_route_)
        return;
    forget_routes();
    feeds_.clear();
    plans_.forget_new_plans();
}

void Router::note_shape(Destination &to, const Columns &absent)
{
    // The plan of a statement takes about as much memory as a route of this many more columns.
    constexpr size_t cost_of_plan = 20;
    if (!only_route_ && to.shapes.insert(absent).second)
        columns_held_ += to.plan->filled.size() + cost_of_plan;
}

void Router::forget_routes()
{
    Assert(!only_route_);
    columns_held_ = 0;
    last_ = nullptr;
    known_.clear();
    destinations_.clear();
    memory_.reset();
}

void Router::save()
{
    const Sync &sync = config().sync;
    const bool is_mirror = config().properties.is_mirror;
    std::vector<MirrorTable::Count> counts;
    for (const auto &[name, feed] : kept_) {
        if (feed.target == InvalidOid && is_mirror)
            note_passed_over(sync.id, name);
        if (feed.changes == 0)
            continue;
        note_applied(sync.id, name, is_mirror ? std::optional(feed.target) : std::nullopt,
                     feed.last_change);
        counts.push_back({name, feed.changes, feed.last_change});
    }
    if (is_mirror)
        as_mirror_owner(config(), [&] { MirrorTable(sync.target_name).add(counts); });
    kept_.clear();
}

void check_constraints_at_once()
{
    pg::call([] { AfterTriggerSetState(makeNode(ConstraintsSetStmt)); });
}

} // namespace datahub::sync
