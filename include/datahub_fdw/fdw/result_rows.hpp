// The result of a function that is declared RETURNS TABLE.
#pragma once

#include "datahub_fdw/pg/postgres.hpp"

extern "C" {
#include "nodes/execnodes.h"
}

namespace datahub::fdw {

class ResultRows {
public:
    explicit ResultRows(FunctionCallInfo fcinfo);

    // One value for each column; an empty one is NULL.
    void add(std::initializer_list<std::optional<Datum>> row);

private:
    ReturnSetInfo *result_;
};

} // namespace datahub::fdw
