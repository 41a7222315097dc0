// Tells a fault of the table from one of the record, where the two raise the same errors.
#pragma once

#include "datahub_fdw/target/plan.hpp"

namespace datahub::sync {

// Whether the table's own expressions raise such an error with no row at all. They do when a column
// has outgrown its sequence, for example, or a policy reads a setting that has a bad value.
bool would_fail_for_any_row(const TablePlan &plan, const pg::Error &error);

} // namespace datahub::sync
