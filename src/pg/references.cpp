// The input functions of table_ref and role_ref. A name that does not exist becomes 0.
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "catalog/namespace.h"
#include "nodes/makefuncs.h"
#include "utils/varlena.h"
}

namespace datahub::pg {
namespace {

// Splits a dotted name. A reference to a dropped object is dumped as a bare number or a dash.
// That gives no parts, so that it cannot match whatever has the same OID or name here.
List *reference_parts(const char *text)
{
    List *parts = NIL;
    if (strchr("-0123456789", text[0]) != nullptr ||
        !SplitIdentifierString(pstrdup(text), '.', &parts))
        return NIL;
    return parts;
}

char *part(List *parts, int index)
{
    Assert(index < list_length(parts));
    return static_cast<char *>(list_nth(parts, index));
}

} // namespace

DATAHUB_SQL_FUNCTION(datahub_table_ref_in)
{
    return ObjectIdGetDatum(call([&] {
        List *parts = reference_parts(PG_GETARG_CSTRING(0));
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
        List *parts = reference_parts(PG_GETARG_CSTRING(0));
        return list_length(parts) == 1 ? get_role_oid(part(parts, 0), true) : InvalidOid;
    }));
}

} // namespace datahub::pg
