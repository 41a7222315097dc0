// The part of compat.hpp that needs the headers of publications. These may ereport.
#pragma once

#include "datahub_fdw/pg/postgres.hpp"

extern "C" {
#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_publication.h"
#include "utils/lsyscache.h"
}

namespace datahub::pg {

// Before PostgreSQL 17, looking up one table's publications costs more with each table that has
// been looked up, so ask this before going through many partitions.
inline bool database_has_publications()
{
    Relation catalog = table_open(PublicationRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, nullptr, 0, nullptr);
    const bool found = HeapTupleIsValid(systable_getnext(scan));
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return found;
}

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
