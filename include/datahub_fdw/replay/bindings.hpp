// From an event to the target that it goes to. A sync with one target is a mirror with one route.
//
// Routes are made when an event first needs them, within an attempt. That takes locks and can
// create tables and columns, so a failed attempt must be followed by roll_back().
#pragma once

#include <unordered_map>

#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/replay/binding.hpp"
#include "datahub_fdw/stream/stream.hpp"
#include "datahub_fdw/target/plan_cache.hpp"
#include "datahub_fdw/target/policy.hpp"

namespace datahub::sync {

// A target, locked and ready for this transaction.
struct Destination {
    explicit Destination(std::shared_ptr<const TablePlan> given);

    const std::shared_ptr<const TablePlan> plan;
    WritePolicy policy;
    // An expression may query the target, so each row must be written before the next is made.
    const bool expressions_see_target;
    std::set<Columns> shapes; // the sets of columns that its rows have lacked
};

// What has become of a source table's changes in this transaction.
struct Feed {
    Oid target = InvalidOid; // if they are passed over
    int64 changes = 0;
    TimestampTz last_change = DT_NOBEGIN;
};

struct Route {
    Route(Destination &to, const client::Topic &topic, std::shared_ptr<const SourceTable> given,
          Feed &feed);

    const std::shared_ptr<const SourceTable> table;
    Destination &to;
    RowBuilder builder;
    Feed &feed;
    std::vector<size_t> new_members; // those with no column that no event has had yet
};

// Lives within a transaction, and needs as_sync().
class Router {
public:
    // Throws the set-up mistakes of the sync's target.
    Router(PlanCache &plans, const client::Topic &topic);

    // Null if the event is passed over. Before a table is altered it calls `close_targets`, and
    // all earlier routes end.
    Route *route(const Event &event, const std::function<void()> &close_targets)
    {
        return only_route_ ? &*only_route_ : route_by_table(event, close_targets);
    }
    // Null unless every event takes the same route.
    Route *only_route() { return only_route_ ? &*only_route_ : nullptr; }
    // The time of the latest change of the table that was applied.
    TimestampTz last_change(const SourceName &name) const;

    // Whether the target gets its changes from this table of this sync alone.
    bool is_only_feed(const SourceName &name, Oid target) const;

    // Each layout of a table has its own route, and each set of absent columns its own statements.
    // A stream can have any number of both, so they must be forgotten from time to time.
    void note_shape(Destination &to, const Columns &absent);
    bool is_overgrown() const { return columns_held_ > most_columns_held; }
    void forget_routes();

    // One of these follows each attempt.
    void keep();
    void roll_back();
    // Stores what the attempts that were kept have met.
    void save();

    const SyncConfig &config() const { return plans_.config(); }
    const client::Topic &topic() const { return topic_; }
    const StreamRules &merge_rules() const { return merge_rules_; }

    bool retries = false; // the events are dead letters

private:
    // The layouts of tables that were routed. Holding one keeps its address from being used again.
    struct Known {
        std::shared_ptr<const SourceTable> table;
        std::unique_ptr<Route> route; // null if its events are passed over
    };

    Route *route_by_table(const Event &event, const std::function<void()> &close_targets);
    Route *find_route(const Event &event);
    Oid choose_target(const SourceName &name, const Event &event);
    void refuse_merge(const SourceName &name) const;
    Destination &destination(Oid target);

    PlanCache &plans_;
    const client::Topic &topic_;
    StreamRules merge_rules_;
    pg::ScratchMemory memory_;

    std::map<SourceName, Feed> feeds_; // of the current attempt
    std::map<SourceName, Feed> kept_;
    std::map<Oid, Destination> destinations_;
    std::unordered_map<const SourceTable *, Known> known_;
    const Known *last_ = nullptr;
    static constexpr size_t most_columns_held = 20'000;
    size_t columns_held_ = 0;
    // For a format that names no tables.
    Feed only_feed_;
    std::optional<Route> only_route_;
};

// Makes deferred constraints fail with the row that breaks them, until the transaction ends.
void check_constraints_at_once();

} // namespace datahub::sync
