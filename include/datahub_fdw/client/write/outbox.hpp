// Records on their way to the service, copied and checked but not yet in any wire format.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "datahub_fdw/client/api/metadata.hpp"
#include "datahub_fdw/client/array.hpp"
#include "datahub_fdw/client/codec/cell_map.hpp"
#include "datahub_fdw/client/write/publisher.hpp"

namespace datahub::client {

struct Row {
    std::span<const Cell> cells; // one for each field of the topic
    std::span<const Attribute> attributes;
    int version = 0; // the newest schema version that can hold it

    std::optional<int> named_shard;
    std::optional<HashKey> key;
    std::optional<int> shard; // where it was last sent
};

// A value's text as the field's type: what a batch stores. Nothing if it is not one.
std::optional<Cell> typed_value(FieldType type, std::string_view text);

// Holds about as much as one request can.
class Outbox {
public:
    // Returns false, and adds nothing, if it has no room. An empty one takes any valid record.
    bool add(const OutgoingRecord &record, const Layout &layout);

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
