// Deciding which source column or mapping fills which target column.
#pragma once

#include "datahub_fdw/sync/catalog/sync_config.hpp"
#include "datahub_fdw/sync/plan/expression.hpp"
#include "datahub_fdw/sync/plan/target.hpp"

namespace datahub::sync {

// Where the values of one target column come from. Exactly one of the pointers is set.
struct ColumnSource {
    AttrNumber target;
    const SourceColumn *column;
    Expr *expression; // not yet converted to the target column's type

    bool reads(const SourceColumn &source) const
    {
        return column != nullptr ? column == &source : reads_column(expression, source.attnum);
    }
};

// In the order of the target's columns.
std::vector<ColumnSource> match_columns(const SyncConfig &config, const Target &target,
                                        Expr *filter);

// The column of that name, in another case if none has it exactly. Throws if there is none.
AttrNumber require_column(const Target &target, const std::string &name);
// The same, giving InvalidAttrNumber.
AttrNumber find_column(const Target &target, std::string_view name);

// Parses a mapping's expression, and checks that it can be converted to the type of its column.
ColumnSource parse_mapping(const SyncConfig &config, const MappedColumn &mapped,
                           const Target &target);

pg::Error type_mismatch(const std::string &from, Oid from_type, const Target &target,
                        AttrNumber column);

} // namespace datahub::sync
