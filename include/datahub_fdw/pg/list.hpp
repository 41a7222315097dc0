// PostgreSQL's lists in range-based loops.
#pragma once

#include "datahub_fdw/pg/postgres.hpp"

extern "C" {
#include "nodes/pg_list.h"
}

namespace datahub::pg {

// A list of pointers, which must not change while this is in use.
template <class T>
std::span<T *const> items(const List *list)
{
    static_assert(sizeof(ListCell) == sizeof(T *));
    if (list == NIL)
        return {};
    return {reinterpret_cast<T *const *>(list->elements), static_cast<size_t>(list->length)};
}

} // namespace datahub::pg
