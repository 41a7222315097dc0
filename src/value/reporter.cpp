#include "datahub_fdw/value/reporter.hpp"

namespace datahub::value {

bool should_warn(Doubt doubt)
{
    return Reporter::current() == nullptr || !Reporter::current()->has_warned(doubt);
}

void warn(Doubt doubt, const char *message, const char *detail, const char *hint)
{
    pg::Error warning = pg::Error(ERRCODE_WARNING, message).detail(detail).hint(hint);
    if (Reporter::current() != nullptr)
        Reporter::current()->warn(doubt, std::move(warning));
    else
        warning.report(WARNING);
}

const char *hint_to_set(const ValueOptions &options, const char *purpose, const char *option,
                        const char *value)
{
    const Reporter *reporter = Reporter::current();
    const std::string command =
        reporter != nullptr ? reporter->command_to_set(options, option, value) : "";
    const char *role = command.starts_with("ALTER") ? " as the foreign table's owner" : "";
    const std::string hint = command.empty()
                                 ? fmt::format("{}, set {} to '{}'.", purpose, option, value)
                                 : fmt::format("{}, set {}{}: {}", purpose, option, role, command);
    return pg::call([&] { return pstrdup(hint.c_str()); });
}

} // namespace datahub::value
