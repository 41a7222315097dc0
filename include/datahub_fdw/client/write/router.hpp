// Chooses the shard of each written record. The client does this itself, so that it can keep each
// shard's records in order, and because the service does not in every format or mode.
#pragma once

#include <vector>

#include "datahub_fdw/client/codec/row.hpp"

namespace datahub::client {

class Router {
public:
    // Records with neither shard nor key go in runs, beginning with the shard of this turn.
    Router(bool extend_mode, size_t first_turn);

    void set_shards(std::vector<Shard> shards);
    const Shard *find(int id) const { return find_shard(shards_, id); }

    // The shard for the row, in any state, or null if the list has none. A row that was sent before
    // goes to the same shard, or to its successor.
    const Shard *route(Row &row);

private:
    struct Range {
        HashKey begin;
        HashKey end;
        const Shard *shard;
    };

    const Shard *by_key(HashKey key) const;
    const Shard *by_turn(Row &row);

    bool extend_mode_;
    size_t unrouted_rows_;
    std::vector<Shard> shards_;
    std::vector<Range> open_; // those that are not closed, by id
    std::vector<Range> active_;
};

} // namespace datahub::client
