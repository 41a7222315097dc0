// Deciding which source column or mapping fills which target column.
#pragma once

#include "datahub_fdw/sync/plan/setup.hpp"

namespace datahub::sync {

// In order of the target's columns. Reads the members of `setup` that precede `fills`.
std::vector<Fill> match_columns(const Setup &setup);

// The column of that name, in another case if none has it exactly. Throws if there is none.
AttrNumber require_column(const Target &target, const std::string &name);
// The same, giving InvalidAttrNumber.
AttrNumber find_column(const Target &target, std::string_view name);

// Parses a mapping's expression, and converts it to the type of its column.
Fill parse_mapping(const MappedColumn &mapped, Oid source, const Target &target);

// Whether the column holds one of the layout's extra fields.
bool is_extra(const Layout &layout, const SourceColumn &column);
std::vector<std::string> field_names(const Source &source);

pg::Error type_mismatch(const std::string &from, Oid from_type, const Target &target,
                        AttrNumber column);

} // namespace datahub::sync
