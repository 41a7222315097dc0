// Writes through the table and index access methods, where that cannot be told from SQL.
#pragma once

#include "datahub_fdw/target/plan.hpp"
#include "datahub_fdw/target/policy.hpp"

namespace datahub::sync {

// What TableTraits::needs_sql cannot know, since it depends on the transaction. It may ereport.
const char *why_session_needs_sql(const Target &target);

// The writer may fail where SQL would not, as when another session inserts a key that it has just
// found absent. The rows are then tried again in smaller sets, and in the end through SQL.
std::unique_ptr<Writer> make_direct_writer(const TablePlan &plan);

} // namespace datahub::sync
