#include "datahub_fdw/sync/run/run.hpp"

extern "C" {
#include "miscadmin.h"
#include "storage/lmgr.h"
}

namespace datahub::sync {
namespace {

// A sync whose owner is gone is kept, so that its error gets reported.
bool is_ours_to_follow(const Sync &sync)
{
    return sync.started && (sync.owner == GetUserId() || sync.owner == InvalidOid);
}

} // namespace

void Run::transact(const std::function<void(const Sync &)> &body)
{
    transactions_.run([&] {
        // The target comes first, as it does for someone who alters it and then the sync.
        if (target_ != InvalidOid)
            pg::call([&] { LockRelationOid(target_, RowExclusiveLock); });
        // Workers that divide the shards run side by side. Any other runner excludes them all.
        lock_sync(id, shards.count > 1 ? RowExclusiveLock : ExclusiveLock);
        const std::optional<Sync> sync = load_sync(id);
        if (!sync && !follows)
            throw pg::Error(ERRCODE_UNDEFINED_OBJECT, "the sync was dropped while it ran")
                .hint("Dropping a target drops its syncs too.");
        if (!sync || (follows && !is_ours_to_follow(*sync))) {
            verdict = Verdict::Quit;
            return;
        }
        if (!follows)
            check_may_manage(*sync);
        target_ = sync->target;
        body(*sync);
    });
}

void Run::transact(const SyncConfig &expected, const std::function<void(PlanCache &)> &body)
{
    transact([&](const Sync &sync) {
        with_config(sync, [&](const SyncConfig &config) {
            if (config == expected)
                body(plans_for(config));
            else
                verdict = Verdict::NewPass;
        });
    });
}

PlanCache &Run::plans_for(const SyncConfig &config)
{
    return plans_ && plans_->config() == config ? *plans_ : plans_.emplace(config);
}

} // namespace datahub::sync
