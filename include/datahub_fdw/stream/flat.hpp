// The formats in which a record is a row, perhaps with fields that describe the change.
#pragma once

#include <map>

#include "datahub_fdw/stream/event.hpp"
#include "datahub_fdw/stream/format.hpp"

namespace datahub::sync {

// DTS, DataWorks and OMS describe a change by an operation and two flags. An update is two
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

DecoderFactory make_plain_decoder;
DecoderFactory make_dts_decoder;
DecoderFactory make_dataworks_decoder;
DecoderFactory make_oms_decoder;
DecoderFactory make_flat_decoder;

} // namespace datahub::sync
