// Topics, their schemas and their shards. Times are milliseconds since 1970.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace datahub::client {

enum class Protocol { Auto, Json, Protobuf, Batch };
enum class Compression { Auto, None, Lz4, Zstd, Deflate };

enum class FieldType {
    TinyInt,
    SmallInt,
    Integer,
    BigInt,
    Float,
    Double,
    Decimal,
    String,
    Boolean,
    Timestamp,
    Json,
};

// DataHub's name of the type, in upper case.
const char *type_name(FieldType type);
// The reverse, ignoring case.
std::optional<FieldType> parse_field_type(std::string_view name);

struct Field {
    std::string name;
    FieldType type = FieldType::String;
    bool not_null = false;
    std::string comment;

    bool operator==(const Field &) const = default;
};

struct Schema {
    std::vector<Field> fields;

    // Ignores case.
    std::optional<size_t> find(std::string_view name) const;

    bool operator==(const Schema &) const = default;
};

struct TopicRef {
    std::string project;
    std::string topic;

    bool operator==(const TopicRef &) const = default;
};

struct Topic {
    bool blob = false;
    // The union of all versions by name. Never null; a BLOB topic's has no fields. A field that
    // changes type between versions is a String, and one that a version lacks is nullable.
    std::shared_ptr<const Schema> schema;
    int64_t create_time = 0;
    int lifecycle_days = 0;
    int shard_count = 0;
    std::string comment;
    bool extend_mode = false;       // shards are added, never split, and keys do not route
    bool batched = false;           // read and written in the batch format
    bool schema_registry = false;   // has schema versions, and refuses append_field
    std::map<int, Schema> versions; // only version 0 without the registry; none for BLOB
};

enum class ShardState { Active, Closed, Unavailable };

struct Shard {
    int id = 0;
    ShardState state = ShardState::Active;
    std::vector<int> parents;   // may name shards that have expired and are no longer listed
    std::string begin_hash_key; // 32 hex digits in upper case
    std::string end_hash_key;
    std::string state_name; // as the service spells it
    std::optional<int64_t> closed_time;
};

// The NEXT record to read: batch_index records of this sequence are behind. When that is all of
// them, the position is as good as {sequence + 1, 0}.
struct Position {
    int64_t sequence = 0;
    uint32_t batch_index = 0;

    auto operator<=>(const Position &) const = default;
};

struct ShardExtent {
    Shard shard;
    int64_t oldest_sequence = 0;
    int64_t end_sequence = 0;           // one past the newest; equals oldest_sequence when empty
    std::optional<int64_t> oldest_time; // both unset when empty
    std::optional<int64_t> latest_time;
};

struct TopicSurvey {
    Topic topic;
    std::vector<ShardExtent> shards; // parents before children; none is Unavailable
};

} // namespace datahub::client
