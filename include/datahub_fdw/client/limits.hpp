// The service's limits, and the client's own. docs/limits.md states them for users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace datahub::client::limits {

inline constexpr size_t kilobyte = 1024;
inline constexpr size_t megabyte = 1024 * kilobyte;

// These limits are the service's.
inline constexpr int read_records = 1000;
inline constexpr size_t write_records = 10'000;
inline constexpr size_t write_bytes = 4 * megabyte;
inline constexpr size_t string_bytes = 2 * megabyte;
inline constexpr size_t name_length = 128;
inline constexpr size_t comment_bytes = 1024;
inline constexpr int64_t least_timestamp = -62'135'798'400'000'000;
inline constexpr int64_t most_timestamp = 253'402'271'999'000'000;

// These are the client's own, and each is well above what the service can send.
inline constexpr size_t reply_bytes = 64 * megabyte; // a 4 MB write can grow sixfold in JSON
inline constexpr size_t page_bytes = 128 * megabyte; // a 4 MB batch of NULLs decodes to 64 MB
inline constexpr size_t metadata_bytes = 16 * megabyte;
inline constexpr size_t metadata_values = 250'000;
inline constexpr size_t header_bytes = 64 * kilobyte;
inline constexpr size_t cursor_bytes = 4 * kilobyte;
inline constexpr size_t credentials_bytes = 64 * kilobyte;
inline constexpr size_t nesting = 32;
inline constexpr size_t fields = 4096;
inline constexpr size_t schema_versions = 1024;
inline constexpr size_t versioned_fields = 500'000; // in all versions together
inline constexpr size_t shards = 4096;
inline constexpr uint32_t batch_records = 100'000;

// These keep callers' arithmetic from overflowing.
inline constexpr int64_t sequence = int64_t{1} << 62;
inline constexpr int64_t system_time = 253'402'300'800'000; // the year 10000

// Sockets come out of the 1,024 descriptors that a backend shares with its files. The lower limit
// keeps one stalled topic from taking them all.
inline constexpr size_t requests_per_process = 256;
inline constexpr size_t requests_per_client = 32;

} // namespace datahub::client::limits
