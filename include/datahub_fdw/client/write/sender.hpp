// Gets rows accepted by the service, on the I/O thread.
#pragma once

#include <map>
#include <vector>

#include "datahub_fdw/client/api/service.hpp"
#include "datahub_fdw/client/codec/encode.hpp"
#include "datahub_fdw/client/write/outbox.hpp"

namespace datahub::client {

// Chooses the shard of each written record. The client does this itself, so that it can keep each
// shard's records in order, and because the service does not in every format or mode.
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

WriteFormat choose_format(const PublishOptions &options, const Topic &topic);

// Pauses for a shard that a row needs and that is not active. Throws if it is closed, or if the
// wait has lasted too long. `listed` is null for a shard that is missing.
Task<> wait_for_shard(ShardWait &wait, const TopicRef &ref, int shard, const Shard *listed);

class Sender {
public:
    Sender(Session &session, const TopicRef &ref, const Topic &topic, const CellMap &cell_map,
           PublishOptions options, size_t earlier_rows);

    // Sends to all shards at once, one request at a time to each, and returns when all is accepted.
    // An error says which rows were accepted, counting from 1 over the earlier rows and all calls.
    Task<> send(std::span<Row> rows);

private:
    using Queues = std::map<int, std::vector<Row *>>;

    // The outcome of one request.
    struct Attempt {
        size_t rows = 0;
        std::optional<Error> error;
        bool about_row = false; // the error is about the row that is now first in the queue
    };

    struct Rejection {
        const Row *row;
        Error error;
    };

    Task<> send_all(std::vector<Row *> pending);
    Task<Queues> route(const std::vector<Row *> &rows);
    Task<> drain(int shard, std::vector<Row *> &queue);
    Task<Attempt> write(int shard, std::vector<Row *> &queue, size_t most_rows);
    Task<> notice_new_fields();

    Session &session_;
    const TopicRef &ref_;
    const Topic &topic_;
    const CellMap &cell_map_;
    const PublishOptions options_;
    WriteFormat format_;
    Router router_;
    bool shards_known_ = false;
    std::optional<Error> shard_error_;
    std::optional<Rejection> rejection_; // stops the other shards before their next request
    size_t rows_sent_;                   // before the current call of send()
};

} // namespace datahub::client
