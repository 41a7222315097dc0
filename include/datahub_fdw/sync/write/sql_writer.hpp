// Writes with prepared statements over arrays, which get privileges, row security, partitions,
// triggers and other extensions' tables right by themselves.
#pragma once

#include "datahub_fdw/sync/write/writer.hpp"

namespace datahub::sync {

// The caller stays connected to SPI while the writer lives.
std::unique_ptr<Writer> make_sql_writer(const Target &target);

} // namespace datahub::sync
