#include "datahub_fdw/sync/catalog/table_properties.hpp"
#include "datahub_fdw/pg/query.hpp"

namespace datahub::sync {

std::map<std::string, std::string> load_table_properties(Oid table)
{
    std::map<std::string, std::string> properties;
    for (const pg::ResultRow &row :
         pg::query_bookkeeping("SELECT key, value FROM datahub.table_properties WHERE relation = "
                               "$1 AND relation <> 0",
                               {table}))
        properties.emplace(row.get<std::string>(0), row.get<std::string>(1));
    return properties;
}

} // namespace datahub::sync
