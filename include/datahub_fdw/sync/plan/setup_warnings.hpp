// What is allowed in a sync's set-up, but is unlikely to be meant.
#pragma once

#include "datahub_fdw/sync/plan/table_plan.hpp"

namespace datahub::sync {

// Raises each as a WARNING, and returns the messages.
std::vector<std::string> report_setup_warnings(const TablePlan &plan);

// Keeps each in the status for as long as its cause lasts.
void store_setup_warnings(const TablePlan &plan);

} // namespace datahub::sync
