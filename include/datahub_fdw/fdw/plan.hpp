// What the planner hands to a scan.
#pragma once

namespace datahub::fdw {

// The items of ForeignScan.fdw_private. Its fdw_exprs are the seek conditions.
enum PlanItem {
    UsedColumns,     // an integer list of attribute numbers
    ExpectedRecords, // an Integer: how many a LIMIT probably needs, or 0
};

} // namespace datahub::fdw
