#include "datahub_fdw/sync/apply/attempt.hpp"
#include "datahub_fdw/sync/apply/write_order.hpp"
#include "datahub_fdw/sync/error_policy.hpp"

extern "C" {
#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"
}

namespace datahub::sync {
namespace {

using Side = RowBuilder::Side;

// For the arrays of the rows that are sorted together. Their values are bounded by the batch.
constexpr size_t most_row_bytes = 32 << 20;
// Appends need no sorting, so they go in sets that stay in the processor's cache.
constexpr size_t appended_at_once = 1000;

void take_snapshot()
{
    CommandCounterIncrement();
    PushActiveSnapshot(GetTransactionSnapshot());
}

} // namespace

void Attempt::run(Router &router, std::span<const Change> changes, AttemptPlace &place)
{
    const pg::UseMemory restore(CurrentMemoryContext);
    pg::call([] { SPI_connect(); });
    {
        // A single change goes through SQL, so that it is always SQL that rejects one.
        Attempt attempt(router, place, changes.size() > 1);
        const pg::UseMemory use(attempt.values_.get());
        pg::call([&] {
            take_snapshot();
            for (const Change &change : changes)
                attempt.add(change);
        });
        attempt.flush();
        for (auto &[oid, pending] : attempt.pending_)
            pending.writer.finish();
    }
    pg::call([] {
        PopActiveSnapshot();
        SPI_finish();
    });
}

void Attempt::add(const Change &change)
{
    for (const Event &event : change.first.events()) {
        CHECK_FOR_INTERRUPTS();
        place_.change = &change;
        add(change.first, event, change.last(), change.after ? change.after.events()[0] : event);
    }
}

// Of a pair, `old` is the before image and `now` the after image. Otherwise they are one event.
void Attempt::add(const Entry &old_entry, const Event &old, const Entry &new_entry,
                  const Event &now)
{
    Route &route = router_.route(*now.table);
    Destination &to = route.to;
    place_.plan = to.plan.get();
    if (now.operation == Operation::Invalid) {
        place_.build = {new_entry, &now, now.after};
        if (now.after.empty() || route.builder.turn_to(place_.build, Side::After))
            throw to_error(ERRCODE_DATA_EXCEPTION, new_entry.page->error_of(now));
        return;
    }

    const bool has_before = old.operation == Operation::Delete ||
                            old.operation == Operation::BeforeImage || !old.before.empty();
    const bool has_after =
        now.operation != Operation::Delete && now.operation != Operation::BeforeImage;
    const Edit edit{has_before ? build(route, old_entry, old, Side::Before) : Row{},
                    has_after ? build(route, new_entry, now, Side::After) : Row{}};
    Pending &pending = pending_for(to);
    to.policy.add_steps(edit, pending.steps);
    if (to.expressions_see_target || rows_.bytes() >= most_row_bytes ||
        (!to.policy.has_key() && pending.steps.size() >= appended_at_once))
        flush();
}

Row Attempt::build(Route &route, const Entry &entry, const Event &event, Side side)
{
    place_.build = {entry, &event, side == Side::Before ? event.before : event.after};
    return route.builder.turn_to(place_.build, side) ? route.builder.make_row(side, rows_) : Row{};
}

Attempt::Pending &Attempt::pending_for(Destination &to)
{
    if (last_ != nullptr && &last_->to == &to)
        return *last_;
    const TablePlan &plan = *to.plan;
    auto found = pending_.find(plan.target.relid());
    if (found == pending_.end()) {
        const pg::UseMemory use(memory_);
        // A trigger that waited for the commit would run there with the rights of the caller.
        if (plan.role != plan.config.sync.owner && plan.traits.has_deferrable_triggers) {
            // This also checks what the caller has deferred, which is no fault of a record.
            place_.plan = nullptr;
            check_constraints_at_once();
            place_.plan = &plan;
        }
        found =
            pending_
                .emplace(plan.target.relid(), Pending{to, {plan, to.policy, may_write_directly_}})
                .first;
    }
    return *(last_ = &found->second);
}

void Attempt::flush()
{
    place_.change = nullptr;
    for (auto &[oid, each] : pending_) {
        Pending &pending = each;
        if (pending.steps.empty())
            continue;
        const TablePlan &plan = *(place_.plan = pending.to.plan.get());
        plan.as_writer([&] { write_steps(pending.steps, pending.to.policy, pending.writer); });
        pending.steps.clear();
    }
    rows_.clear();
    values_.reset();
    pg::call([] {
        PopActiveSnapshot();
        take_snapshot();
    });
}

} // namespace datahub::sync
