// The part of compat.hpp that needs the process's entry in shared memory.
#pragma once

#include "datahub_fdw/pg/postgres.hpp"

extern "C" {
#include "storage/proc.h"
}

namespace datahub::pg {

// Every transaction has one, even if it writes nothing.
inline LocalTransactionId local_transaction_id()
{
#if PG_VERSION_NUM >= 170000
    return MyProc->vxid.lxid;
#else
    return MyProc->lxid;
#endif
}

} // namespace datahub::pg
