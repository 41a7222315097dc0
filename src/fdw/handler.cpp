// The two functions that CREATE FOREIGN DATA WRAPPER names.
#include "datahub_fdw/fdw/handler.hpp"
#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/source/options.hpp"

extern "C" {
#include "access/reloptions.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_user_mapping.h"

PGDLLEXPORT Datum datahub_fdw_validator(FunctionCallInfo fcinfo);
PG_FUNCTION_INFO_V1(datahub_fdw_validator);
}

using namespace datahub;

namespace {

Scope place_of(Oid catalog)
{
    switch (catalog) {
    case ForeignServerRelationId:
        return Scope::Server;
    case UserMappingRelationId:
        return Scope::Mapping;
    case ForeignTableRelationId:
        return Scope::ForeignTable;
    case AttributeRelationId:
        return Scope::Column;
    default:
        return Scope::Wrapper;
    }
}

} // namespace

DATAHUB_SQL_FUNCTION(datahub_fdw_handler)
{
    FdwRoutine *routine = pg::call([] { return makeNode(FdwRoutine); });
    fdw::add_planning(*routine);
    fdw::add_scanning(*routine);
    fdw::add_analyzing(*routine);
    fdw::add_publishing(*routine);
    fdw::add_importing(*routine);
    return PointerGetDatum(routine);
}

Datum datahub_fdw_validator(FunctionCallInfo fcinfo)
{
    List *options = untransformRelOptions(PG_GETARG_DATUM(0));
    const Scope place = place_of(PG_GETARG_OID(1));

    // The server logs a failed statement, and so would log the keys in it.
    ErrorContextCallback hide_statement{error_context_stack, [](void *) { errhidestmt(true); },
                                        nullptr};
    if (place == Scope::Mapping || pg::entry([&] { return may_hold_secret(options); }))
        error_context_stack = &hide_statement;
    pg::entry([&] { validate_options(options, place); });
    error_context_stack = hide_statement.previous;
    PG_RETURN_VOID();
}
