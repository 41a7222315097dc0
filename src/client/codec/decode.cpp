#include "datahub_fdw/client/codec/decode.hpp"

#include <fmt/core.h>

#include "datahub_fdw/client/faults.hpp"
#include "datahub_fdw/client/limits.hpp"

namespace datahub::client {

namespace {

void forget_unless_below(int64_t &value, int64_t limit)
{
    if (value < 0 || value >= limit)
        value = -1;
}

} // namespace

ReadReply decode_read_reply(Protocol format, Bytes body, const CellMap &cell_map, size_t max_bytes)
{
    ReadReply reply;
    reply.page = std::make_shared<PageBuffer>(cell_map, max_bytes);
    if (format == Protocol::Json)
        decode_json(std::move(body), cell_map, reply);
    else
        decode_framed(format, std::move(body), cell_map, reply);

    const auto entries = static_cast<int64_t>(reply.entries);
    if (reply.stated_entries.value_or(entries) != entries)
        fail_reply("does not have as many records as it claims");
    if (reply.next_cursor.empty() && (entries > 0 || !reply.stated_entries))
        fail_reply("has no NextCursor");
    forget_unless_below(reply.start_sequence, limits::sequence);
    forget_unless_below(reply.latest_sequence, limits::sequence);
    forget_unless_below(reply.latest_time, limits::system_time);

    // Old servers number only the first record.
    if (format != Protocol::Batch && reply.start_sequence >= 0) {
        int64_t sequence = reply.start_sequence;
        for (Record &record : reply.page->all()) {
            if (record.sequence == -1)
                record.sequence = sequence;
            ++sequence;
        }
    }
    reply.page->seal();
    return reply;
}

void fail_extra_values(size_t expected)
{
    throw StaleSchema(fmt::format("It has more than {} values.", expected));
}

} // namespace datahub::client
