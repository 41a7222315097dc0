// The law of replay: edits become as few sets of rows as will leave the target as if each had run
// alone, in order.
#pragma once

#include "datahub_fdw/sync/apply/row_builder.hpp"
#include "datahub_fdw/sync/plan/reordering.hpp"

namespace datahub::sync {

void write_edits(std::span<const Edit> edits, const Setup &setup, const TableLeeway &table,
                 Writer &writer);

} // namespace datahub::sync
