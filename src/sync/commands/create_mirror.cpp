// CALL datahub.create_mirror.
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/catalog/mirror_table.hpp"
#include "datahub_fdw/sync/commands/create_sync.hpp"
#include "datahub_fdw/sync/commands/set_property.hpp"
#include "datahub_fdw/sync/plan/plan_checks.hpp"

extern "C" {
#include "catalog/namespace.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"
}

namespace datahub::sync {

DATAHUB_SQL_FUNCTION(datahub_create_mirror)
{
    const Oid source = relation_argument(fcinfo, 0);
    const Datum given = pg::required_argument(fcinfo, 1, "mirror");
    const std::string mode = pg::datum_string(pg::required_argument(fcinfo, 2, "sync_mode"));

    const RangeVar *name = pg::call(
        [&] { return makeRangeVarFromNameList(textToQualifiedNameList(DatumGetTextPP(given))); });
    const Oid schema = pg::call([&] { return RangeVarGetCreationNamespace(name); });
    MirrorTable(
        fmt::format("{}.{}",
                    pg::sql_identifier(pg::call([&] { return get_namespace_name(schema); })),
                    pg::sql_identifier(name->relname)))
        .create();

    const Oid mirror = pg::call([&] { return get_relname_relid(name->relname, schema); });
    set_table_property(mirror, "datahub_sync_mode", mode);
    with_config(find_or_create_sync(source, mirror), check_mirror);
    PG_RETURN_VOID();
}

} // namespace datahub::sync
