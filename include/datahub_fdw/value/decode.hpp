// Undoes a producer's encoding of a value. Call it inside pg::call.
#pragma once

#include "datahub_fdw/value/input.hpp"

namespace datahub::value {

// Passes a cell of any wire type on to the input as a plain value. The cell is not NULL.
Datum decode(Input &to, const client::Cell &cell);

} // namespace datahub::value
