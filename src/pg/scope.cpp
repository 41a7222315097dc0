#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/compat.hpp"

extern "C" {
#include "access/xact.h"
#include "utils/resowner.h"
}

namespace datahub::pg {

void in_subtransaction(const std::function<void()> &body)
{
    MemoryContext context = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    auto end_with = [&](void (*end)()) {
        call([&] { end(); });
        MemoryContextSwitchTo(context);
        CurrentResourceOwner = owner;
    };

    // This switches to the subtransaction's own memory, which a rollback frees.
    call([] { BeginInternalSubTransaction(nullptr); });
    try {
        body();
        end_with(ReleaseCurrentSubTransaction);
    } catch (...) {
        end_with(RollbackAndReleaseCurrentSubTransaction);
        throw;
    }
}

std::optional<Error> attempt(const std::function<void()> &body)
{
    try {
        in_subtransaction(body);
        return std::nullopt;
    } catch (...) {
        Error error = current_error();
        if (error.sqlstate() == ERRCODE_QUERY_CANCELED)
            throw;
        return error;
    }
}

void with_settings(std::initializer_list<Setting> settings, const std::function<void()> &body)
{
    const int level = NewGUCNestLevel();
    call([&] {
        for (const Setting &setting : settings)
            set_config_option(setting.name, setting.value, PGC_USERSET, PGC_S_SESSION,
                              GUC_ACTION_SAVE, true, 0, false);
    });
    body();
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

} // namespace datahub::pg
