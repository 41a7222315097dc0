// The part of compat.hpp that needs the headers of publications. These may ereport.
#pragma once

#include "datahub_fdw/pg/postgres.hpp"

extern "C" {
#include "catalog/pg_publication.h"
#include "utils/lsyscache.h"
}

namespace datahub::pg {

// Whether a publication names the table or its schema.
inline bool is_published(Oid table)
{
#if PG_VERSION_NUM >= 150000
    if (GetSchemaPublications(get_rel_namespace(table)) != NIL)
        return true;
#endif
    return GetRelationPublications(table) != NIL;
}

} // namespace datahub::pg
