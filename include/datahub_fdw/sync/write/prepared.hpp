// A statement that a writer runs many times. It lasts as long as the caller's SPI connection.
#pragma once

#include <string>
#include <vector>

#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "executor/spi.h"
}

namespace datahub::sync {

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

} // namespace datahub::sync
