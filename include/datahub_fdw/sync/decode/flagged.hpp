// The flat formats of DTS and DataWorks. A record is a row with an operation and two flags, and an
// update is two records: one with the before flag, then one with the after flag.
#pragma once

#include "datahub_fdw/sync/decode/format.hpp"

namespace datahub::sync {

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

std::unique_ptr<Decoder> make_dts_decoder(const Format &format, const client::Topic &topic,
                                          const FormatOptions &);
std::unique_ptr<Decoder> make_dataworks_decoder(const Format &format, const client::Topic &topic,
                                                const FormatOptions &);

} // namespace datahub::sync
