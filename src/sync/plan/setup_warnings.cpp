#include "datahub_fdw/sync/plan/setup_warnings.hpp"
#include "datahub_fdw/sync/catalog/warnings.hpp"
#include "datahub_fdw/sync/plan/related_tables.hpp"

namespace datahub::sync {
namespace {

std::optional<pg::Error> keyless_upsert_warning(const TablePlan &plan)
{
    if (!plan.properties.upsert_mode_was_set || plan.keyed())
        return std::nullopt;
    return pg::Error(
               ERRCODE_WARNING,
               fmt::format("upsert_mode has no effect, because {} has no key", plan.target.name()))
        .hint(R"(Add a primary key, or name the columns of a unique index in the property "key".)");
}

// By subject.
std::map<std::string, std::optional<pg::Error>> setup_warnings(const TablePlan &plan)
{
    return {{"apply_as", foreign_key_warning(plan.config, plan.foreign_keys)},
            {"key", keyless_upsert_warning(plan)}};
}

} // namespace

std::vector<std::string> report_setup_warnings(const TablePlan &plan)
{
    std::vector<std::string> messages;
    for (const auto &[subject, warning] : setup_warnings(plan)) {
        if (!warning)
            continue;
        warning->report(WARNING);
        messages.push_back(warning->message());
    }
    return messages;
}

void store_setup_warnings(const TablePlan &plan)
{
    for (const auto &[subject, warning] : setup_warnings(plan)) {
        if (warning)
            warn(plan.config.sync.id, subject, *warning);
        else
            withdraw_warning(plan.config.sync.id, subject);
    }
}

} // namespace datahub::sync
