#include "datahub_fdw/client/write/sender.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "datahub_fdw/client/faults.hpp"

namespace datahub::client {

Sender::Sender(Session &session, const TopicRef &ref, const Topic &topic, const CellMap &cell_map,
               PublishOptions options)
    : session_(session), ref_(ref), cell_map_(cell_map), options_(options),
      format_(choose_protocol(options.protocol, topic)),
      router_(topic.extend_mode, random_below(limits::shards))
{
}

Task<> Sender::send(std::span<Row> rows)
{
    std::vector<Row *> pending;
    for (Row &row : rows)
        pending.push_back(&row);

    ShardWait wait(session_);
    while (!pending.empty()) {
        Queues queues = co_await route(pending);
        std::vector<Task<>> tasks;
        for (auto &[shard, queue] : queues)
            tasks.push_back(drain(shard, queue));
        co_await run_all(std::move(tasks));

        // What is left was refused by a shard that has closed, or is about to.
        const size_t before = pending.size();
        pending.clear();
        for (const auto &[shard, queue] : queues)
            pending.insert(pending.end(), queue.begin(), queue.end());
        std::sort(pending.begin(), pending.end());
        if (pending.size() < before)
            wait.reset();
        else
            co_await wait.pause(*shard_error_);
    }
}

// Waits until every row has an active shard: sending some ahead could reorder them.
Task<Sender::Queues> Sender::route(const std::vector<Row *> &rows)
{
    for (ShardWait wait(session_);; shards_known_ = false) {
        if (!shards_known_)
            router_.set_shards(co_await fetch_shards(session_, ref_));
        shards_known_ = true;

        Queues queues;
        const Row *stuck = nullptr;
        const Shard *shard = nullptr;
        for (Row *row : rows) {
            shard = router_.route(*row);
            if (shard == nullptr || shard->state != ShardState::Active) {
                stuck = row;
                break;
            }
            queues[shard->id].push_back(row);
        }
        if (stuck == nullptr)
            co_return queues;

        if (shard != nullptr && shard->state == ShardState::Closed)
            throw Error(ErrorKind::Rejected,
                        fmt::format("DataHub {} is closed", label(ref_, shard->id)),
                        "It was split or merged, and takes no more records.",
                        "Leave _shard out, or NULL, to have an active shard chosen. "
                        "datahub.shards() lists them.");
        if (shard != nullptr)
            co_await wait.pause(ref_, shard->id, shard);
        else if (stuck->named_shard)
            co_await wait.pause(ref_, *stuck->named_shard, nullptr);
        else
            co_await wait.pause(
                Error(ErrorKind::ShardUnavailable,
                      fmt::format("DataHub {} has no open shard for a record", label(ref_))));
    }
}

// Leaves in the queue what the shard will not take for now.
Task<> Sender::drain(int shard, std::vector<Row *> &queue)
{
    for (int retries = 0; !queue.empty();) {
        const size_t before = queue.size();
        const Protocol format = format_;
        std::optional<Error> failure;
        bool retriable = false; // the session retries a whole request, but not a part of one
        try {
            failure = co_await write(shard, queue);
            retriable = failure && failure->passing();
        } catch (const Error &error) {
            failure = error;
        }
        if (queue.size() < before)
            retries = 0;
        if (!failure)
            continue;

        if (is_shard_in_doubt(*failure)) {
            shard_error_ = failure;
            shards_known_ = false;
            co_return;
        }
        if (options_.protocol == Protocol::Auto && format == Protocol::Protobuf &&
            is_protobuf_unknown(*failure)) {
            format_ = Protocol::Json;
            continue;
        }
        if (!retriable || retries >= session_.settings().max_retries)
            throw Error(*failure);
        session_.count_retry();
        co_await sleep_for(backoff(retries++));
    }
}

// Sends one request, and takes off the queue the rows before the first that failed. Those after it
// stay even if they were accepted: sending them again is the only way to end in the right order.
Task<std::optional<Error>> Sender::write(int shard, std::vector<Row *> &queue)
{
    const Compression codec = choose_compression(options_.compression);
    WriteBody body = encode_write(format_, codec, cell_map_, shard, queue);
    Request request = format_ == Protocol::Json ? shards_request(ref_, std::move(body.bytes))
                                                : shard_request(ref_, shard, std::move(body.bytes));
    request.subject.shard = shard;
    request.format = format_;
    request.action = "pub";
    request.body_codec = format_ == Protocol::Batch ? Compression::None : codec;
    request.idempotent = false;

    std::optional<WriteFailure> failure;
    const Session::Parser parser = [&](Bytes reply) {
        failure = parse_write_reply(request.format, view(reply), body.rows);
    };
    const std::string request_id = co_await session_.call(request, parser);

    const size_t accepted = failure ? failure->index : body.rows;
    queue.erase(queue.begin(), queue.begin() + static_cast<ptrdiff_t>(accepted));
    std::optional<Error> error;
    if (failure) {
        error = service_error_from_code(failure->code, failure->message,
                                        session_.error_context(request.subject));
        error->set_request_id(request_id);
    }
    co_return error;
}

} // namespace datahub::client
