// Writes with prepared statements over arrays, which get privileges, row security, partitions,
// triggers and other extensions' tables right by themselves.
#pragma once

#include <string>
#include <vector>

#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/target/policy.hpp"
#include "datahub_fdw/target/target.hpp"

extern "C" {
#include "executor/spi.h"
}

namespace datahub::sync {

// A statement that a writer runs many times. It lasts as long as the caller's SPI connection.

class Prepared {
public:
    // `cursor_options` can ask for a generic or a custom plan.
    Prepared(std::string text, std::vector<Oid> types, int cursor_options)
        : text_(std::move(text)), types_(std::move(types)), cursor_options_(cursor_options)
    {
    }

    // Returns how many rows it processed, and leaves any in SPI_tuptable. Call it inside pg::call.
    uint64 run(Datum *values, const bool *nulls = nullptr);

private:
    const std::string text_;
    std::vector<Oid> types_;
    const int cursor_options_;
    SPIPlanPtr plan_ = nullptr;
    uint64 runs_ = 0;
};

// The caller stays connected to SPI while the writer lives.
std::unique_ptr<Writer> make_sql_writer(const Target &target);

} // namespace datahub::sync
