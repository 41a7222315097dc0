// What a caller gives to a Publisher.
#pragma once

#include "datahub_fdw/client/page.hpp"

namespace datahub::client {

// How a key chooses a shard in a topic whose shards have no hash ranges. The Go SDK uses FNV-1a.
enum class KeyHash { Md5, Fnv1a };

struct PublishOptions {
    Protocol protocol = Protocol::Auto;
    Compression compression = Compression::Auto;
    int batch_version = 0; // the Python SDK reads only 0, and the Go SDK only 1
    KeyHash key_hash = KeyHash::Md5;

    bool operator==(const PublishOptions &) const = default;
};

struct OutgoingRecord {
    // Null or Text cells by index of Topic::schema, in UTF-8 and spelt as in the JSON format:
    // "true", "1e-5", "NaN", a TIMESTAMP as an integer. Missing ones at the end are Null.
    // For a BLOB topic, one cell of raw bytes.
    std::span<const Cell> cells;
    std::span<const Attribute> attributes;
    // If this shard is closed, or closes meanwhile, publishing fails.
    std::optional<int> shard;
    // Without `shard`: records with equal keys go to one shard, and after a split or merge to its
    // child. With neither, runs of records go to the active shards in turn.
    std::optional<std::string_view> shard_key;
};

} // namespace datahub::client
