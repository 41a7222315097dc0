// The text of the statements that write to a target. Names and operators are all qualified.
#pragma once

#include "datahub_fdw/sync/write/writer.hpp"

namespace datahub::sync {

// These take an array of the target's row type as $1.
std::string write_statement(const Target &target, const Write &write);
// Selects the rows that an Update would find.
std::string lookup_statement(const Target &target, const Write &write);

// For a key of one column, with an array of keys as $1. Partitions and shards are pruned by it.
std::string delete_by_list_statement(const Target &target);

} // namespace datahub::sync
