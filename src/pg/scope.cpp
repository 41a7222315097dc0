#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/error_state.hpp"

extern "C" {
#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/wait_event.h"
}

namespace datahub::pg {

std::optional<Error> attempt(const std::function<void()> &body)
{
    try {
        in_subtransaction(body);
        return std::nullopt;
    } catch (...) {
        Error error = current_error();
        // Neither of these says anything about what was attempted.
        if (error.sqlstate() == ERRCODE_QUERY_CANCELED || error.sqlstate() == ERRCODE_OUT_OF_MEMORY)
            throw;
        return error;
    }
}

void with_settings(std::initializer_list<Setting> settings, const std::function<void()> &body)
{
    const int level = NewGUCNestLevel();
    call([&] {
        for (const Setting &setting : settings)
            set_config_option(setting.name, setting.value, PGC_SUSET, PGC_S_SESSION,
                              GUC_ACTION_SAVE, true, 0, false);
    });
    try {
        body();
    } catch (...) {
        require_rollback();
        throw;
    }
    call([&] { AtEOXact_GUC(false, level); });
}

void as_role(Oid role, const std::function<void()> &body)
{
    Oid user = InvalidOid;
    int security = 0;
    GetUserIdAndSecContext(&user, &security);
    if (role != user)
        SetUserIdAndSecContext(role, security | SECURITY_LOCAL_USERID_CHANGE |
                                         SECURITY_RESTRICTED_OPERATION);
    with_settings({}, body);
    SetUserIdAndSecContext(user, security);
}

void with_brief_lock_waits(const std::function<void()> &body)
{
    using Clock = std::chrono::steady_clock;
    constexpr long pause_ms = 1000;
    const Clock::time_point deadline = LockTimeout > 0
                                           ? Clock::now() + std::chrono::milliseconds(LockTimeout)
                                           : Clock::time_point::max();
    // It is the search for deadlocks that cancels an autovacuum, so that must come early.
    while (const std::optional<Error> error = attempt([&] {
               with_settings({{"lock_timeout", "300ms"}, {"deadlock_timeout", "50ms"}}, body);
           })) {
        if (error->sqlstate() != ERRCODE_LOCK_NOT_AVAILABLE || Clock::now() >= deadline)
            throw Error(*error);
        call([] {
            WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, pause_ms,
                      PG_WAIT_EXTENSION);
            ResetLatch(MyLatch);
            CHECK_FOR_INTERRUPTS();
        });
    }
}

} // namespace datahub::pg
