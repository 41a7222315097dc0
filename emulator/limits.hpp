#pragma once

#include <cstddef>
#include <cstdint>

namespace datahub::emulator::limits {

constexpr size_t megabyte = size_t{1} << 20;

// Published by the service.
constexpr int64_t read_records = 1000;
constexpr size_t write_records = 10000;
constexpr size_t write_bytes = 4 * megabyte;
constexpr size_t shard_bytes_a_second = 5 * megabyte;
constexpr size_t shard_writes_a_second = 2000;
constexpr size_t string_bytes = 2 * megabyte;
constexpr size_t active_shards = 256;
constexpr size_t all_shards = 512;
constexpr int64_t lifecycle_days = 7;
constexpr int64_t least_timestamp = -62'135'798'400'000'000;
constexpr int64_t most_timestamp = 253'402'271'999'000'000;
constexpr size_t comment_bytes = 1024;
constexpr size_t name_bytes = 128;

// Not published. The tolerance is that of Alibaba's other signed services.
constexpr int64_t clock_tolerance_ms = int64_t{15} * 60 * 1000;
constexpr size_t fields = 4096;
constexpr size_t schema_versions = 256;

// The emulator's own, so that no request can exhaust the machine or overflow a sum.
constexpr size_t head_bytes = size_t{64} * 1024;
constexpr size_t body_bytes = 2047 * megabyte;
constexpr int64_t loaded_records = 100'000'000;
constexpr int64_t latest_time_ms = 253'402'300'799'999; // the end of the year 9999

} // namespace datahub::emulator::limits
