// One try at applying some changes, inside a subtransaction that the caller rolls back on an error.
//
// Events become steps, which wait until something could notice that they have not been written.
#pragma once

#include <map>

#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/sync/apply/router.hpp"
#include "datahub_fdw/sync/write/target_writer.hpp"

namespace datahub::sync {

// Where an attempt was when it threw.
struct AttemptPlace {
    const Change *change = nullptr; // null while rows are being written
    BuildPlace build;
    const TablePlan *plan = nullptr;
};

class Attempt {
public:
    static void run(Router &router, std::span<const Change> changes, AttemptPlace &place);

private:
    // What is under way for one target.
    struct Pending {
        Destination &to;
        TargetWriter writer;
        std::vector<Step> steps{};
    };

    Attempt(Router &router, AttemptPlace &place, bool may_write_directly)
        : router_(router), place_(place), may_write_directly_(may_write_directly)
    {
    }

    // These three run inside pg::call.
    void add(const Change &change);
    void add(const Entry &old_entry, const Event &old, const Entry &new_entry, const Event &now);
    Row build(Route &route, const Entry &entry, const Event &event, RowBuilder::Side side);

    Pending &pending_for(Destination &destination);
    void flush();

    Router &router_;
    AttemptPlace &place_;
    const bool may_write_directly_;
    const MemoryContext memory_ = CurrentMemoryContext;
    pg::ScratchMemory values_;
    RowArena rows_;
    std::map<Oid, Pending> pending_; // in order of OID, so that two syncs lock rows in one order
    Pending *last_ = nullptr;
};

} // namespace datahub::sync
