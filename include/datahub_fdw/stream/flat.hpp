// The formats in which a record is a row, perhaps with fields that describe the change.
#pragma once

#include <map>

#include "datahub_fdw/stream/event.hpp"
#include "datahub_fdw/stream/format.hpp"

namespace datahub::sync {

// The source tables of a flat format, which differ only in their names.

class NamedTables {
public:
    // The result is valid until the next call, and for as long as a page has events of it.
    const SourceTable &find(std::string_view database, std::string_view name)
    {
        if (last_ != nullptr && last_->name == name && last_->database == database)
            return *last_;
        if (const auto known = tables_.find({database, name}); known != tables_.end())
            return *(last_ = known->second.get());

        if (tables_.size() >= most_tables)
            tables_.clear();
        auto table = std::make_shared<SourceTable>();
        table->database = database;
        table->name = name;
        last_ = table.get();
        tables_.emplace(Name{last_->database, last_->name}, std::move(table));
        return *last_;
    }

private:
    static constexpr size_t most_tables = 10'000;
    using Name = std::pair<std::string_view, std::string_view>;

    std::map<Name, std::shared_ptr<const SourceTable>> tables_;
    const SourceTable *last_ = nullptr;
};

// The formats in which a record is a row, with fields that describe the change.
//
// In those of DTS, DataWorks and OMS, these are an operation and two flags, and an update is two
// records: one with the before flag, then one with the after flag.

inline constexpr std::string_view dts_names[] = {"operation_flag", "before_flag", "after_flag",
                                                 "db_name",        "table_name",  "utc_timestamp",
                                                 "record_id",      "instance_id"};
inline constexpr ControlFields dts_fields{"new_dts_sync_dts_", false, dts_names, 3};
inline constexpr ControlFields old_dts_fields{"dts_", true, dts_names, 3};

// The last is a misspelling that DataWorks has written.
inline constexpr std::string_view dataworks_names[] = {
    "_operation_type_", "_before_image_", "_after_image_", "_source_table_",
    "_execute_time_",   "_sequence_id_",  "_excute_time_"};
inline constexpr ControlFields dataworks_fields{"", false, dataworks_names, 3};

inline constexpr std::string_view oms_names[] = {
    "oms_record_type", "oms_is_before", "oms_is_after", "oms_database_name",
    "oms_table_name",  "oms_timestamp", "oms_sequence"};
inline constexpr ControlFields oms_fields{"", false, oms_names, 3};

DecoderFactory make_dts_decoder;
DecoderFactory make_dataworks_decoder;
DecoderFactory make_oms_decoder;
DecoderFactory make_flat_decoder;

// The cell's one letter in upper case, or the initial of INSERT, UPDATE or DELETE.
char operation_letter(const client::Cell &cell);
// For errors.
std::string quote_flag(const client::Cell &cell);

} // namespace datahub::sync
