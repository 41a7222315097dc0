#include "datahub_fdw/replay/attempt.hpp"
#include "datahub_fdw/catalog/error_policy.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/replay/table_events.hpp"
#include "datahub_fdw/target/write_order.hpp"

extern "C" {
#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"
}

namespace datahub::sync {
namespace {

using Side = RowBuilder::Side;
using Stage = AttemptPlace::Stage;

// For the arrays of the rows that are sorted together. Their values are bounded by the batch.
constexpr size_t most_row_bytes = 32 << 20;
// Appends need no sorting, so they go in sets that stay in the processor's cache.
constexpr size_t appended_at_once = 1000;

bool are_of_one_table(const Event &a, const Event &b)
{
    return a.table == b.table ||
           (a.table->name == b.table->name && a.table->database == b.table->database);
}

// A record was decoded long before its turn. Its event, and a message's image and values, are each
// fetched in time to tell where the next is. The row builder fetches the fields of a flat record.
[[gnu::always_inline]] inline void prefetch_events(std::span<const Unit> upcoming,
                                                   bool are_messages)
{
    constexpr size_t distance = 3;
    if (upcoming.size() <= 3 * distance)
        return;
    __builtin_prefetch(upcoming[3 * distance].first.events().data());
    if (!are_messages)
        return;
    const auto image_of = [](const Unit &change) {
        const std::span<const Event> events = change.first.events();
        return events.empty()            ? Image()
               : events[0].after.empty() ? events[0].before
                                         : events[0].after;
    };
    const std::span image = image_of(upcoming[2 * distance]).cells();
    for (size_t i = 0; i < image.size(); i += 64 / sizeof(client::Cell))
        __builtin_prefetch(&image[i]);
    for (const client::Cell &cell : image_of(upcoming[distance]).cells())
        if (cell.kind == client::CellKind::Text)
            __builtin_prefetch(cell.data);
}

void take_snapshot()
{
    CommandCounterIncrement();
    PushActiveSnapshot(GetTransactionSnapshot());
}

} // namespace

size_t Attempt::run(Router &router, Pace &pace, LaterChanges &later, std::span<const Unit> changes,
                    AttemptPlace &place)
{
    size_t taken = 0;
    // A single change goes through SQL, so that it is always SQL that rejects one.
    within(router, pace, later, place, changes.size() > 1, [&](Attempt &attempt) {
        const bool has_messages = router.config().format().has_members;
        taken = attempt.append(changes);
        while (taken < changes.size() && !pace.repeats_are_costly()) {
            prefetch_events(changes.subspan(taken), has_messages);
            attempt.add(changes[taken++]);
        }
    });
    return taken;
}

std::vector<Watch> Attempt::find_watches(Router &router, LaterChanges &later, const Unit &change,
                                         bool with_versions, AttemptPlace &place)
{
    std::vector<Watch> watches;
    Pace pace(false);
    within(router, pace, later, place, false, [&](Attempt &attempt) {
        attempt.watches_ = &watches;
        attempt.watches_versions_ = with_versions;
        attempt.add(change);
    });
    return watches;
}

void Attempt::within(Router &router, Pace &pace, LaterChanges &later, AttemptPlace &place,
                     bool may_write_directly, const std::function<void(Attempt &)> &body)
{
    {
        Attempt attempt(router, pace, later, place, may_write_directly);
        const pg::UseMemory use(attempt.values_.get());
        pg::call([&] {
            take_snapshot();
            body(attempt);
        });
        place.change = nullptr;
        attempt.close_targets();
    }
    pg::call([] { PopActiveSnapshot(); });
}

// Does what add() would, in the case that leaves nothing to decide: inserts into the only target,
// which has no key. Returns how many of the first changes were such.
size_t Attempt::append(std::span<const Unit> changes)
{
    Route *route = router_.only_route();
    const Write *insert = route != nullptr ? route->to.policy.plain_insert() : nullptr;
    if (insert == nullptr || route->to.expressions_see_target || later_.is_retry())
        return 0;
    place_.plan = route->to.plan.get();
    size_t taken = 0;
    for (; taken < changes.size() && changes[taken].first.is(Operation::Insert); taken++) {
        CHECK_FOR_INTERRUPTS();
        prefetch_events(changes.subspan(taken), false);
        const Unit &change = changes[taken];
        place_.change = &change;
        std::vector<Step> &steps = pending_for(route->to).steps;
        Step &step = steps.emplace_back();
        step.write = insert;
        build(*route, {change.first, change.first.events().front()}, Side::After, false, step.row);
        if (!step.row)
            steps.pop_back();
        if (steps.size() >= appended_at_once)
            flush();
    }
    if (taken > 0 && later_.is_watching())
        later_.note_appends(route->to.plan);
    return taken;
}

void Attempt::add(const Unit &change)
{
    place_.change = &change;
    place_.build.max_event_time = change.max_event_time;
    if (!change.after) {
        for (const Event &event : change.first.events()) {
            CHECK_FOR_INTERRUPTS();
            add({change.first, event}, {change.first, event});
        }
        return;
    }

    CHECK_FOR_INTERRUPTS();
    const Half old{change.first, change.first.events().front()};
    const Half now{change.after, change.after.events().front()};
    if (are_of_one_table(old.event, now.event))
        return add(old, now);
    add(old, old);
    add(now, now);
}

// Of a pair, `old` is the before image and `now` the after image. Otherwise they are one event.
void Attempt::add(const Half &old, const Half &now)
{
    if (router_.is_overgrown()) {
        close_targets();
        router_.forget_routes();
    }
    const Operation operation = now.event.operation;
    place_.build.move_to(now.entry, now.event, now.event.after, false);
    if (operation == Operation::Invalid)
        return reject(now);
    if (watches_ != nullptr && now.event.before.empty() && now.event.after.empty())
        return;
    if (operation == Operation::Drop || operation == Operation::Rename) {
        place_.stage = Stage::Routing;
        return warn_of_ddl(router_.config(), now.event);
    }

    Route *route = find_route(now.event);
    if (route == nullptr)
        return;
    const TimestampTz time = time_of(now.entry, now.event);
    if (operation != Operation::Truncate) {
        add_edit(old, now, *route, time);
    } else if (accepts_truncate(router_, *route, time)) {
        Pending &pending = pending_for(route->to);
        const Row scratch =
            rows_.new_row(route->to.plan->target.descriptor()->natts, place_.change);
        run_alone(pending, [&] { pending.alone.truncate(scratch, time); });
        if (later_.is_watching())
            later_.note_truncate(route->to.plan, time);
    }
    route->feed.changes++;
    route->feed.last_change = std::max(route->feed.last_change, time);
}

void Attempt::add_edit(const Half &old, const Half &now, Route &route, TimestampTz time)
{
    Destination &to = route.to;
    const bool is_pair = &old.event != &now.event;
    const Operation operation = is_pair ? Operation::Update : now.event.operation;
    const bool has_before = operation != Operation::Insert && operation != Operation::AfterImage;
    const bool has_after = operation != Operation::Delete && operation != Operation::BeforeImage;

    // The halves of a pair can have different members.
    Route &old_route = old.event.table != now.event.table && old.event.table->has_members
                           ? *find_route(old.event)
                           : route;
    absent_.clear();
    Edit edit{operation, {}, {}, absent_, time};
    Row &before = edit.before;
    Row &after = edit.after;
    if (watches_ != nullptr ||
        (later_.is_retry() && later_.may_be_superseded(row_change(now, route, edit)))) {
        if (has_before && to.policy.has_key())
            build_key(old_route, old, Side::Before, before);
        if (has_after && to.policy.has_key())
            build_key(route, now, Side::After, after);
        if (watches_ != nullptr)
            later_.add_watches(row_change(now, route, edit), *watches_);
        if (watches_ != nullptr || later_.is_superseded(row_change(now, route, edit))) {
            if (rows_.bytes() >= most_row_bytes)
                flush();
            return;
        }
        before = after = {};
    }

    Pending &pending = pending_for(to);
    if (has_before)
        build(old_route, old, Side::Before, is_pair, before);
    if (has_after)
        build(route, now, Side::After, is_pair, after);

    if (!absent_.empty())
        router_.note_shape(to, absent_);
    const std::optional<TimestampTz> marked_at =
        later_.is_watching() ? later_.note(row_change(now, route, edit), absent_) : std::nullopt;
    const WritePolicy::Effect effect = to.policy.add_steps(edit, pending.steps);
    if (marked_at)
        to.policy.set_mark(after, *marked_at);
    if (effect != WritePolicy::Effect::Steps && before && after && to.plan->keyed() && !is_pair &&
        router_.topic().shard_count > 1 && !std::exchange(warned_of_key_, true))
        warn_of_moved_key(*to.plan);
    if ((before || after) && to.policy.has_key() && !to.policy.folds_away(edit))
        pace_.note_version(to.plan->target, after ? after : before,
                           before && after && to.plan->traits.has_foreign_keys);
    if (effect == WritePolicy::Effect::Alone)
        run_alone(pending, [&] { pending.alone.apply(edit); });
    if (to.expressions_see_target || rows_.bytes() >= most_row_bytes ||
        (!to.policy.has_key() && pending.steps.size() >= appended_at_once))
        flush();
}

// A flat record with an unknown operation still has a row, by which `filter` can exclude it.
void Attempt::reject(const Half &invalid)
{
    const Event &event = invalid.event;
    if (!event.after.empty() && !event.table->has_members) {
        Route *route = find_route(event);
        place_.stage = Stage::Building;
        if (route == nullptr || !route->builder.turn_to(place_.build, Side::After))
            return;
    }
    place_.stage = Stage::Building;
    const DecodeError &cause = invalid.entry.page->error_of(event);
    pg::Error error = to_error(ERRCODE_DATA_EXCEPTION, cause);
    if (!cause.fitting_mode.empty())
        error.hint(fmt::format("If the topic's other messages are like this one: {}",
                               router_.config().set_mode_command(cause.fitting_mode)));
    throw error;
}

inline Route *Attempt::find_route(const Event &event)
{
    place_.stage = Stage::Routing;
    place_.plan = nullptr;
    Route *route = router_.route(event, before_altering_);
    place_.plan = route != nullptr ? route->to.plan.get() : nullptr;
    return route;
}

[[gnu::always_inline]] inline void Attempt::build(Route &route, const Half &half, Side side,
                                                  bool is_paired, Row &row)
{
    place_.stage = Stage::Building;
    place_.build.move_to(half.entry, half.event,
                         side == Side::Before ? half.event.before : half.event.after, is_paired);
    if (!route.builder.turn_to(place_.build, side))
        return;
    row = rows_.new_row(route.to.plan->target.descriptor()->natts, place_.change);
    route.builder.fill_row(side, row, absent_);
}

void Attempt::build_key(Route &route, const Half &half, Side side, Row &row)
{
    place_.stage = Stage::Building;
    place_.build.move_to(half.entry, half.event,
                         side == Side::Before ? half.event.before : half.event.after, false);
    row = rows_.new_row(route.to.plan->target.descriptor()->natts, place_.change);
    route.builder.fill_key(place_.build, side, watches_versions_, row);
}

RowChange Attempt::row_change(const Half &half, Route &route, Edit &edit) const
{
    const Unit &change = *place_.change;
    const auto number = half.entry == change.after ? 1 : &half.event - half.entry.events().data();
    return {route.to.plan,
            route.to.policy,
            change,
            static_cast<int>(number),
            route.builder.generates_key(half.event),
            edit};
}

Attempt::Pending &Attempt::turn_to(Destination &to)
{
    const TablePlan &plan = *to.plan;
    if (plan.traits.order_shows_outside || to.expressions_see_target ||
        (last_ != nullptr && last_->to.plan->traits.order_shows_outside))
        write_all();

    auto found = pending_.find(plan.target.relid());
    if (found == pending_.end()) {
        const pg::UseMemory use(writers_.get());
        if (pending_.empty())
            pg::call([&] {
                SPI_connect();
                MemoryContextSwitchTo(writers_.get());
            });
        // A trigger that waited for the commit would run there with the rights of the caller.
        const bool may_queue_triggers = plan.traits.has_deferrable_triggers ||
                                        plan.traits.reordering == Reordering::OneByOne ||
                                        plan.traits.needs_sql != nullptr;
        if (plan.role != plan.config.sync.owner && may_queue_triggers) {
            // This also checks what the caller has deferred, which is no fault of a record.
            const AttemptPlace before = std::exchange(place_, {});
            check_constraints_at_once();
            place_ = before;
        }
        found = pending_.try_emplace(plan.target.relid(), to, may_write_directly_).first;
    }
    if (found->second.steps.empty())
        with_steps_.insert(found->first);
    return *(last_ = &found->second);
}

void Attempt::run_alone(Pending &pending, const std::function<void()> &body)
{
    write(pending);
    place_.stage = Stage::Writing;
    replication_role_.use(pending.to.plan->properties.apply_as);
    pending.to.plan->as_writer(body);
}

void Attempt::write(Pending &pending)
{
    if (pending.steps.empty())
        return;
    const TablePlan &plan = *pending.to.plan;
    const AttemptPlace before = std::exchange(place_, {Stage::Writing, nullptr, {}, &plan});
    replication_role_.use(plan.properties.apply_as);
    try {
        plan.as_writer([&] { write_steps(pending.steps, pending.to.policy, pending.writer); });
    } catch (const pg::Error &) {
        if (const Row row = pending.writer.row_in_hand())
            place_.suspect = RowArena::origin_of(row);
        throw;
    }
    pending.steps.clear();
    place_ = before;
}

// Expressions that run afterwards see what was written.
void Attempt::write_all()
{
    for (const Oid target : std::exchange(with_steps_, {}))
        write(pending_.at(target));
    last_ = nullptr;
    pg::call([] {
        PopActiveSnapshot();
        take_snapshot();
    });
}

void Attempt::flush()
{
    write_all();
    rows_.clear();
    values_.reset();
}

void Attempt::close_targets()
{
    flush();
    for (auto &[oid, pending] : pending_)
        pending.writer.finish();
    // The plans of the writers' statements go with the connection.
    if (!std::exchange(pending_, {}).empty()) {
        const pg::UseMemory restore(CurrentMemoryContext);
        pg::call([] { SPI_finish(); });
    }
    writers_.reset();
    replication_role_.use(std::nullopt);
}

} // namespace datahub::sync
