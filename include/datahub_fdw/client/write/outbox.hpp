// Records on their way to the service, copied and checked but not yet in any wire format.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "datahub_fdw/client/array.hpp"
#include "datahub_fdw/client/codec/encode.hpp"
#include "datahub_fdw/client/codec/page_buffer.hpp"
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

// Throws what an Outbox or the encoding of a request would throw for the record.
void check_record(const OutgoingRecord &record, const CellMap &cell_map, const WriteFormat &format);

// Holds about as much as one request can.
class Outbox {
public:
    // Returns false, and adds nothing, if it has no room. An empty one takes any valid record.
    bool add(const OutgoingRecord &record, const CellMap &cell_map, KeyHash hash = KeyHash::Md5);

    std::span<Row> rows() { return rows_; }

private:
    std::string_view copy(std::string_view text);

    // Reserved once, so that rows can point into them.
    Bytes text_;
    Array<Cell> cells_;
    Array<Attribute> attributes_;
    std::vector<Row> rows_;
};

} // namespace datahub::client
