// One try at a span of changes, inside a subtransaction.
//
// Events become steps, which wait until something could notice that they have not been written.
// The steps of different targets are written in any order, except around a target whose order shows
// outside it, as through a foreign key: all that came before its steps is written before them, and
// all that came after, after them.
#pragma once

#include "datahub_fdw/replay/bindings.hpp"
#include "datahub_fdw/replay/later_changes.hpp"
#include "datahub_fdw/replay/pace.hpp"
#include "datahub_fdw/target/lone_edits.hpp"
#include "datahub_fdw/target/replication_role.hpp"

namespace datahub::sync {

// Where an attempt was when it threw.
struct AttemptPlace {
    enum class Stage { Routing, Building, Writing };

    Stage stage = Stage::Routing;
    const Unit *change = nullptr; // null while the rows of several may be being written
    BuildPlace build;
    const TablePlan *plan = nullptr;
    const Unit *suspect = nullptr; // of several, the one that was most likely at fault
};

class Attempt {
public:
    // Returns how many of the changes it applied. Too many writes to the same rows end it early.
    static size_t run(Router &router, Pace &pace, LaterChanges &later,
                      std::span<const Unit> changes, AttemptPlace &place);
    // Converts only the keys of the change's rows, and their versions if asked to, and writes no
    // row. Routing can create tables and columns, so the subtransaction must be rolled back.
    static std::vector<Watch> find_watches(Router &router, LaterChanges &later, const Unit &change,
                                           bool with_versions, AttemptPlace &place);

private:
    // What is in progress for one target.
    struct Pending {
        Pending(Destination &to, bool may_write_directly)
            : to(to), writer(*to.plan, to.policy, may_write_directly), alone(to.policy, writer)
        {
        }

        Destination &to;
        TargetWriter writer;
        LoneEdits alone;
        std::vector<Step> steps;
    };
    // One side of a change.
    struct Half {
        const Entry &entry;
        const Event &event;
    };

    Attempt(Router &router, Pace &pace, LaterChanges &later, AttemptPlace &place,
            bool may_write_directly)
        : router_(router), pace_(pace), later_(later), place_(place),
          may_write_directly_(may_write_directly)
    {
    }

    // Runs body inside pg::call, with a snapshot, and then writes what is pending.
    static void within(Router &router, Pace &pace, LaterChanges &later, AttemptPlace &place,
                       bool may_write_directly, const std::function<void(Attempt &)> &body);

    // These run inside pg::call.
    size_t append(std::span<const Unit> changes);
    void add(const Unit &change);
    void add(const Half &old, const Half &now);
    void add_edit(const Half &old, const Half &now, Route &route, TimestampTz time);
    void reject(const Half &invalid);
    Route *find_route(const Event &event);
    // Leaves `row` as it is if `filter` excludes the image.
    void build(Route &route, const Half &half, RowBuilder::Side side, bool is_paired, Row &row);
    void build_key(Route &route, const Half &half, RowBuilder::Side side, Row &row);
    RowChange row_change(const Half &half, Route &route, Edit &edit) const;

    Pending &pending_for(Destination &to)
    {
        return last_ != nullptr && &last_->to == &to ? *last_ : turn_to(to);
    }
    Pending &turn_to(Destination &to);
    void run_alone(Pending &pending, const std::function<void()> &body);
    void write(Pending &pending);
    void write_all();
    void flush();
    void close_targets();

    Router &router_;
    Pace &pace_;
    LaterChanges &later_;
    AttemptPlace &place_;
    const bool may_write_directly_;
    pg::ScratchMemory writers_;
    const std::function<void()> before_altering_ = [this] {
        close_targets();
        pace_.note_exclusive_lock();
    };
    pg::ScratchMemory values_;
    RowArena rows_;
    Columns absent_; // of the edit that is being made
    ReplicationRole replication_role_;
    std::map<Oid, Pending> pending_;
    std::set<Oid> with_steps_; // in order, so that two syncs lock rows in one order
    Pending *last_ = nullptr;
    bool warned_of_key_ = false;
    std::vector<Watch> *watches_ = nullptr; // in find_watches()
    bool watches_versions_ = false;
};

} // namespace datahub::sync
