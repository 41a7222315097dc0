// Deciding which source column or mapping fills which target column.
#pragma once

#include "datahub_fdw/catalog/sync_config.hpp"
#include "datahub_fdw/target/expression.hpp"
#include "datahub_fdw/target/target.hpp"

namespace datahub::sync {

// Where the values of one target column come from. If neither pointer is set, they come
// from a message's member of the column's name.
struct ColumnSource {
    AttrNumber target;
    const SourceColumn *column;
    Expr *expression; // not yet converted to the target column's type

    bool is_member() const { return column == nullptr && expression == nullptr; }
    bool reads(const SourceColumn &source) const
    {
        return column != nullptr ? column == &source : reads_column(expression, source.attnum);
    }
};

// In the order of the target's columns.
std::vector<ColumnSource> match_columns(const SyncConfig &config, const Target &target,
                                        Expr *filter, AttrNumber deleted_column);

KeyChoice key_choice(const Properties &properties);

// Refuses a change stream for which sync_mode was never set.
void check_mode_was_chosen(const SyncConfig &config, const std::vector<std::string> &field_names);

// The error for a source column or a member that would fill deleted_column.
pg::Error mark_is_filled(const Target &target, AttrNumber deleted_column);

// The name that a new column gets in a target, when it is to be filled from this one.
std::string target_name_for(const Format &format, const SourceColumn &column);

// Parses a mapping's expression, and checks that it can be converted to the type of its column.
ColumnSource parse_mapping(const SyncConfig &config, const MappedColumn &mapped,
                           const Target &target);

// For hints. It gives a column another type, and keeps its values.
std::string alter_type_command(const Target &target, AttrNumber column, Oid type);

pg::Error type_mismatch(const std::string &from, Oid from_type, const Target &target,
                        AttrNumber column);

} // namespace datahub::sync
