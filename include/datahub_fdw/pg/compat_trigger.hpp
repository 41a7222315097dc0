// The part of compat.hpp that fires row triggers. These may ereport.
#pragma once

#include "datahub_fdw/pg/compat_executor.hpp"

extern "C" {
#include "commands/trigger.h"
}

namespace datahub::pg {

// The caller has locked the old row, so the EPQState is never used. False skips the update.
inline bool fire_before_update(ResultRelInfo *table, ItemPointer old, TupleTableSlot *row,
                               EState *estate)
{
    EPQState unused{};
#if PG_VERSION_NUM >= 180000
    return ExecBRUpdateTriggers(estate, &unused, table, old, nullptr, row, nullptr, nullptr, false);
#elif PG_VERSION_NUM >= 160000
    return ExecBRUpdateTriggers(estate, &unused, table, old, nullptr, row, nullptr, nullptr);
#elif PG_VERSION_NUM >= 150000
    return ExecBRUpdateTriggers(estate, &unused, table, old, nullptr, row, nullptr);
#else
    return ExecBRUpdateTriggers(estate, &unused, table, old, nullptr, row);
#endif
}

// The same for a delete.
inline bool fire_before_delete(ResultRelInfo *table, ItemPointer old, EState *estate)
{
    EPQState unused{};
#if PG_VERSION_NUM >= 180000
    return ExecBRDeleteTriggers(estate, &unused, table, old, nullptr, nullptr, nullptr, nullptr,
                                false);
#elif PG_VERSION_NUM >= 160000
    return ExecBRDeleteTriggers(estate, &unused, table, old, nullptr, nullptr, nullptr, nullptr);
#else
    return ExecBRDeleteTriggers(estate, &unused, table, old, nullptr, nullptr);
#endif
}

inline void queue_after_update(ResultRelInfo *table, ItemPointer old, TupleTableSlot *row,
                               EState *estate, List *to_recheck)
{
#if PG_VERSION_NUM >= 150000
    ExecARUpdateTriggers(estate, table, nullptr, nullptr, old, nullptr, row, to_recheck, nullptr,
                         false);
#else
    ExecARUpdateTriggers(estate, table, old, nullptr, row, to_recheck, nullptr);
#endif
}

inline void queue_after_delete(ResultRelInfo *table, ItemPointer old, EState *estate)
{
#if PG_VERSION_NUM >= 150000
    ExecARDeleteTriggers(estate, table, old, nullptr, nullptr, false);
#else
    ExecARDeleteTriggers(estate, table, old, nullptr, nullptr);
#endif
}

} // namespace datahub::pg
