// The wrapper's callbacks. Each file that has some fills them in.
#pragma once

#include "datahub_fdw/pg/postgres.hpp"

extern "C" {
#include "foreign/fdwapi.h"
}

namespace datahub::fdw {

void add_planning(FdwRoutine &routine);
void add_scanning(FdwRoutine &routine);
void add_analyzing(FdwRoutine &routine);
void add_publishing(FdwRoutine &routine);
void add_importing(FdwRoutine &routine);

} // namespace datahub::fdw
