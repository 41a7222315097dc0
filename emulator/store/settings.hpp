#pragma once

#include "json.hpp"
#include "limits.hpp"

#include <string>

namespace datahub::emulator {

// How the emulator reads the points that the service leaves open. docs/emulator.md explains each.
struct Settings {
    std::string batch_version = "auto";
    std::string batch_codec = "lz4";
    int64_t batch_header_bytes = 40;
    bool batch_checksum = true;
    bool batch_needs_new_client = false;
    std::string batch_limit = "batches";
    std::string batch_sequences = "shared";
    bool pages_split_sequences = true;
    std::string wrong_format = "convert";
    std::string binary_formats = "accept";
    bool record_sequences = true;
    std::string latest_fields = "present";
    bool topic_extras = true;
    bool zstd = true;
    bool compress_replies = true;
    bool seek_past_newest = true;
    std::string seek_error = "SeekOutOfRange";
    int64_t empty_latest = 0;
    std::string expired_sequence = "next";
    std::string unavailable_error = "InvalidShardOperation";
    int64_t error_status = 0;
    bool hold_shards = false;
    int64_t split_wait_ms = 5000;
    bool list_unused_offsets = true;
    bool quote_session_ids = false;
    std::string shard_order = "ascending";
    std::string type_case = "upper";
    int64_t schema_page_size = 100;
    bool cursors_outlive_topic = false;
    bool distinct_create_times = true;
    std::string date_check = "either";
    bool retention = true;
    bool write_rate_limits = true;
    int64_t max_page_bytes = 8 * limits::megabyte;
    int64_t cache_bytes = 256 * limits::megabyte;

    // Differs after every change, so that a page cached under other settings is never served.
    uint64_t revision = 0;

    void change(const Json &changes);
    std::string to_json() const;
};

} // namespace datahub::emulator
