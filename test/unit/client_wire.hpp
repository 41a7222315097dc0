// Builds the service's replies byte by byte, for tests and for the fuzzers' seeds.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "datahub_fdw/client/codec/decode.hpp"

namespace datahub::client::test {

using Values = std::vector<std::optional<std::string>>;

inline constexpr int64_t some_time = 1'700'000'000'000;

struct WireRecord {
    int64_t sequence = 0;
    Values values;
    int64_t time = some_time;
};

Topic tuple_topic(std::vector<Field> fields);
Topic blob_topic();
Field field(std::string name, FieldType type = FieldType::String, bool not_null = false);

std::string json_page(const std::vector<WireRecord> &records, std::string_view next_cursor);
// Each record has the attribute k=v.
std::string protobuf_page(const std::vector<WireRecord> &records);
// The batches have sequences 0, 1, ...
std::string batch_page(const std::vector<std::string> &batches);

std::string v0_batch(const Topic &topic, const std::vector<Values> &rows,
                     Compression codec = Compression::None);
// With `fields` unset, the header has 36 bytes. The checksum is left out.
std::string v1_batch(std::string_view rows, uint32_t count, std::optional<uint32_t> fields,
                     int32_t schema_version = 0);
std::string avro_long(int64_t value);
std::string avro_string(std::string_view text);

// Overwrites a little-endian number.
std::string with_u32(std::string bytes, size_t offset, uint32_t value);

std::vector<Cell> cells_of(const Values &values);
Values values_of(const Record &record);

} // namespace datahub::client::test
