// Input functions of table_ref and role_ref: what does not resolve becomes 0.
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "catalog/namespace.h"
#include "nodes/makefuncs.h"
#include "utils/varlena.h"
}

namespace datahub::pg {
namespace {

// The parts of a dotted name. A reference that dangled when it was dumped is a bare number or a
// dash, and must not be taken for whatever has that OID or name here.
List *name_parts(const char *text)
{
    List *parts = NIL;
    if (strchr("-0123456789", text[0]) != nullptr ||
        !SplitIdentifierString(pstrdup(text), '.', &parts))
        return NIL;
    return parts;
}

char *part(List *parts, int index)
{
    return static_cast<char *>(list_nth(parts, index));
}

} // namespace

DATAHUB_SQL_FUNCTION(datahub_table_ref_in)
{
    return ObjectIdGetDatum(call([&] {
        List *parts = name_parts(PG_GETARG_CSTRING(0));
        const int count = list_length(parts);
        if (count != 1 && count != 2)
            return InvalidOid;
        char *schema = count == 2 ? part(parts, 0) : nullptr;
        return RangeVarGetRelid(makeRangeVar(schema, part(parts, count - 1), -1), NoLock, true);
    }));
}

DATAHUB_SQL_FUNCTION(datahub_role_ref_in)
{
    return ObjectIdGetDatum(call([&] {
        List *parts = name_parts(PG_GETARG_CSTRING(0));
        return list_length(parts) == 1 ? get_role_oid(part(parts, 0), true) : InvalidOid;
    }));
}

} // namespace datahub::pg
