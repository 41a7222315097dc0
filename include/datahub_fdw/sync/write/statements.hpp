// The text of the statements that write to a target. Names and operators are all qualified.
#pragma once

#include "datahub_fdw/sync/write/writer.hpp"

namespace datahub::sync {

// These take an array of the target's row type as $1.
std::string insert_statement(const Target &target, const WriteShape &shape, Action action);
std::string delete_statement(const Target &target);
// Empty if there is no column that it could set.
std::string update_statement(const Target &target, const WriteShape &shape);
// Selects the rows that update_statement would match.
std::string lookup_statement(const Target &target, const WriteShape &shape);

// For a key of one column, with an array of keys as $1. Partitions and shards are pruned by it.
std::string delete_by_list_statement(const Target &target);

} // namespace datahub::sync
