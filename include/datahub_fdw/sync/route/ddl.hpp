// The tables and columns that messages call for. They commit with the rows that need them.
#pragma once

#include "datahub_fdw/sync/decode/event.hpp"
#include "datahub_fdw/sync/plan/table_plan.hpp"

namespace datahub::sync {

// Creates a mirror's target as the current role. `name` is qualified and quoted.
void create_table(const SyncConfig &config, const std::string &name, const SourceName &source,
                  const Event &event);

// These take members that the event's after image has, and that the target has no column for.
// The first warns or throws, as new_fields says. For the second, the target must not be open.
void report_new_members(const TablePlan &plan, const Event &event, std::span<const size_t> members);
void add_columns(const TablePlan &plan, const Event &event, std::span<const size_t> members);

} // namespace datahub::sync
