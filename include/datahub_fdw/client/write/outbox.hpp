// Records on their way to the service, copied and checked but not yet in any wire format.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "datahub_fdw/client/array.hpp"
#include "datahub_fdw/client/codec/cell_map.hpp"
#include "datahub_fdw/client/codec/encode.hpp"
#include "datahub_fdw/client/codec/row.hpp"
#include "datahub_fdw/client/write/outgoing.hpp"

namespace datahub::client {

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
