// Gets rows accepted by the service, on the I/O thread.
#pragma once

#include <map>

#include "datahub_fdw/client/api/service.hpp"
#include "datahub_fdw/client/codec/encode.hpp"
#include "datahub_fdw/client/write/outgoing.hpp"
#include "datahub_fdw/client/write/router.hpp"

namespace datahub::client {

class Sender {
public:
    Sender(Session &session, const TopicRef &ref, const Topic &topic, const CellMap &cell_map,
           PublishOptions options);

    // Sends to all shards at once, one request at a time to each, and returns when all is accepted.
    Task<> send(std::span<Row> rows);

private:
    using Queues = std::map<int, std::vector<Row *>>;

    Task<Queues> route(const std::vector<Row *> &rows);
    Task<> drain(int shard, std::vector<Row *> &queue);
    Task<std::optional<Error>> write(int shard, std::vector<Row *> &queue);

    Session &session_;
    const TopicRef &ref_;
    const CellMap &cell_map_;
    const PublishOptions options_;
    Protocol format_;
    Router router_;
    bool shards_known_ = false;
    std::optional<Error> shard_error_;
};

} // namespace datahub::client
