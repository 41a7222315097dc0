// The syncs of this database: finding, creating and locking them, and who may do so.
#pragma once

#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/stream/position.hpp"

extern "C" {
#include "storage/lockdefs.h"
}

namespace datahub {
struct Source;
}

namespace datahub::sync {

// A row of datahub.syncs.
struct Sync {
    SyncId id;
    Oid source; // InvalidOid if no foreign table has the source's name
    std::string source_name;
    Oid target;
    std::string target_name;
    Oid owner; // InvalidOid if the role is gone
    std::string timezone;
    std::string project; // in lower case, like the topic
    std::string topic;
    std::optional<int64> topic_created; // unset until the sync has positions
    int32 resets;
    bool started;

    bool operator==(const Sync &) const = default;
};

std::optional<Sync> load_sync(SyncId id);

// Throws unless the current user has the rights of the sync's owner.
void check_may_manage(const Sync &sync);

// The sync of the pair, which the current user must be allowed to manage.
std::optional<Sync> find_sync(Oid source, Oid target);
// These fail if there is none. The second is for the first two arguments of a procedure.
Sync require_sync(Oid source, Oid target);
Sync require_sync(FunctionCallInfo fcinfo);
Oid relation_argument(FunctionCallInfo fcinfo, int index);
// Like require_sync, but a NULL source means the target's syncs whose source is gone.
std::vector<Sync> require_syncs(FunctionCallInfo fcinfo);

// Until the end of the transaction. ExclusiveLock waits for batches in progress, and keeps new ones
// out. Runners that share the shards hold RowExclusiveLock.
void lock_sync(SyncId id, LOCKMODE mode);
// Lets one session at a time change which topics and source tables feed the target.
void lock_feeds_of(Oid target);

// While one lives, lock_sync refuses the sync to this process, which locks alone would not. So a
// trigger on the target cannot run or change the sync that fired it.
class Applying {
public:
    explicit Applying(SyncId id);
    ~Applying();
    Applying(const Applying &) = delete;
    Applying &operator=(const Applying &) = delete;
};
// Takes ExclusiveLock, and gives the sync as it is then.
Sync lock_for_change(const Sync &sync);
// Locks the syncs that drop_sync's arguments name. The target's owner may drop them too.
std::vector<Sync> lock_for_drop(FunctionCallInfo fcinfo);

// Stores a new sync, unless another session has just stored one for the pair.
Sync store_sync(const Sync &sync);
// Another role's table takes the place of a dropped source only when the sync's owner names it.
void adopt_source(Oid source, Oid target);

// Throws if another sync feeds the target from the source's topic.
void refuse_second_sync(const Sync &sync, const Source &source);

// Records which topic the positions belong to. Refuses a second sync of it into the target, and
// fails with a serialization failure if the sync is no longer as given.
void bind_topic(const Sync &sync, const Source &source, int64 topic_created);
// Refuses a second sync of the topic into that table. The caller has the sync locked for change.
Sync set_target(Sync sync, const Source &source, Oid target);
// Stores the source that a name has resolved to, or its new name.
void remember_source(const Sync &sync);

// The caller has the sync locked for change.
void set_started(SyncId id, bool started);
// Stores the sync's last_error, or clears it.
void note_error(SyncId id, const std::optional<pg::Error> &error);

// "source, target" as arguments of a procedure, for hints.
std::string call_arguments(const Sync &sync);

struct StartedSync {
    SyncId id;
    Oid owner;   // InvalidOid if the role is gone
    int workers; // the property, but no more than the sync has open shards
};
// Empty if the extension is not installed in this database.
std::vector<StartedSync> started_syncs();

// Called in any transaction that may change what started_syncs() returns, or unblock a sync.
inline void (*syncs_changed_hook)() = nullptr;
void announce_change();

} // namespace datahub::sync
