// Gets rows accepted by the service, on the I/O thread.
#pragma once

#include <map>

#include "datahub_fdw/client/api/service.hpp"
#include "datahub_fdw/client/codec/encode.hpp"
#include "datahub_fdw/client/write/outgoing.hpp"
#include "datahub_fdw/client/write/router.hpp"

namespace datahub::client {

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
