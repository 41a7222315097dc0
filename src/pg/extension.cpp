#include <fmt/format.h>

#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/pg/extension.hpp"

extern "C" {
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_extension.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
}

namespace datahub::pg {
namespace {

// The versions whose objects this library cannot use.
constexpr std::string_view outdated_versions[] = {"1.0", "1.1"};

// PostgreSQL sends no invalidation when it changes before version 18, so it is not cached.
std::string installed_version()
{
    char version[NAMEDATALEN] = "";
    call([&] {
        Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
        ScanKeyData key;
        ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
                    CStringGetDatum("datahub_fdw"));
        SysScanDesc scan =
            systable_beginscan(catalog, ExtensionNameIndexId, true, nullptr, 1, &key);
        if (HeapTuple tuple = systable_getnext(scan)) {
            bool null = false;
            const Datum value =
                heap_getattr(tuple, Anum_pg_extension_extversion, RelationGetDescr(catalog), &null);
            text_to_cstring_buffer(DatumGetTextPP(value), version, sizeof version);
        }
        systable_endscan(scan);
        table_close(catalog, AccessShareLock);
    });
    return version;
}

} // namespace

void require_updated_extension()
{
    const std::string version = installed_version();
    if (std::ranges::count(outdated_versions, version) == 0)
        return;
    const std::string database = call([] { return get_database_name(MyDatabaseId); });
    throw Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                fmt::format("extension \"datahub_fdw\" in database \"{}\" is at version {}, "
                            "which is older than the installed library",
                            database, version))
        .detail("Started syncs keep their positions, and resume after the update.")
        .hint("As a superuser, run in this database: ALTER EXTENSION datahub_fdw UPDATE");
}

} // namespace datahub::pg
