// A record that is ready to be encoded in any wire format.
#pragma once

#include "datahub_fdw/client/codec/metadata.hpp"
#include "datahub_fdw/client/page.hpp"

namespace datahub::client {

struct Row {
    std::span<const Cell> cells; // one for each field of the topic
    std::span<const Attribute> attributes;
    int version = 0; // the newest schema version that can hold it

    std::optional<int> named_shard;
    std::optional<HashKey> key;
    std::optional<int> shard; // where it was last sent
    bool accepted = false;    // at least once
};

// Parses the text into the cell that a batch stores. Returns nothing if it is not of the type.
std::optional<Cell> typed_value(FieldType type, std::string_view text);

} // namespace datahub::client
