// The datahub_ keys: what they may be set to, and what that means.
#pragma once

#include "datahub_fdw/catalog/registry.hpp"
#include "datahub_fdw/catalog/table_pattern.hpp"
#include "datahub_fdw/source/source.hpp"
#include "datahub_fdw/stream/formats.hpp"

namespace datahub::sync {

inline constexpr std::string_view property_prefix = "datahub_";

// In the order in which properties.cpp lists their keywords.
enum class UpsertMode { Replace, Ignore, Update };
enum class NewFields { Ignore, Add, Stop };
enum class OnDelete { Delete, Ignore, Mark };
enum class OnTruncate { Stop, Apply, Ignore };
enum class NewTables { Create, Ignore, Stop };

struct MappedColumn {
    std::string column;
    std::string expression;

    bool operator==(const MappedColumn &) const = default;
};

struct Properties {
    const Format *format = formats().data();
    bool sync_mode_was_set = false;
    UpsertMode upsert_mode = UpsertMode::Replace;
    bool upsert_mode_was_set = false;
    std::vector<std::string> columns; // empty for all
    std::string start_at = "oldest";
    std::optional<TimestampUnit> timestamp_unit;
    ValueOptions values;
    std::string timezone;
    std::chrono::milliseconds pair_timeout{5000};
    bool dead_letter = false;
    int max_dead_letters = 10'000;
    bool skip_gaps = false;
    std::optional<NewFields> new_fields;
    // Large enough that commits cost little and hot keys fold well. A batch never waits to fill.
    int batch_size = 100'000;
    int workers = 1;
    std::string subscription; // empty for none
    bool run_as_owner = false;
    std::string filter; // empty for none
    std::vector<MappedColumn> mapping;
    // The table that each of those two is set on, or InvalidOid if it is set on the sync.
    Oid filter_table = InvalidOid;
    Oid mapping_table = InvalidOid;

    std::optional<ApplyAs> apply_as;
    std::vector<std::string> key;
    OnDelete on_delete = OnDelete::Delete;
    std::string deleted_column = "_deleted";
    std::string version_column;
    std::vector<std::string> keep_on_null; // names, or "*"
    OnTruncate on_truncate = OnTruncate::Stop;

    FormatOptions format_options;
    std::optional<DecimalEncoding> decimal_encoding;
    std::vector<TablePattern> tables;
    std::vector<TablePattern> exclude_tables;

    bool is_mirror = false;                      // the sync's target is a mirror table
    PatternMap<std::vector<std::string>> routes; // to a table's name, perhaps after its schema's
    NewTables new_tables = NewTables::Create;
    PatternMap<std::vector<std::string>> primary_keys;

    // Whoever lists the columns has chosen to leave the others out.
    NewFields on_new_field() const
    {
        return new_fields.value_or(!columns.empty() ? NewFields::Ignore
                                   : is_mirror      ? NewFields::Add
                                                    : NewFields::Stop);
    }

    bool operator==(const Properties &) const = default;
};

struct PropertyKey {
    std::string_view name; // without the prefix
    bool sync_only;
    // Puts the value into `properties`, and returns the spelling to store. Throws if it is bad.
    std::string (*parse)(const std::string &value, Properties &properties);
};

// Throws, with the valid keys as a hint, if there is none of that name.
const PropertyKey &find_property_key(std::string_view name);
// Like key.parse, with the key named in errors.
std::string parse_property(const PropertyKey &key, const std::string &value,
                           Properties &properties);
std::string mapping_json(const std::vector<MappedColumn> &mapping);

} // namespace datahub::sync
