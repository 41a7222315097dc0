#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/error_state.hpp"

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
            set_config_option(setting.name, setting.value, PGC_USERSET, PGC_S_SESSION,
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

} // namespace datahub::pg
