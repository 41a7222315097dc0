#include "datahub_fdw/client/read/seek.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "datahub_fdw/client/error.hpp"

namespace datahub::client {

namespace {

// Gives nothing unless the service found that very sequence.
Task<std::optional<std::string>> seek_sequence(ReadContext &context, int shard, int64_t sequence)
{
    std::optional<Cursor> cursor;
    try {
        cursor = co_await fetch_cursor(context.session(), context.ref(), shard, Seek::Sequence,
                                       sequence);
    } catch (const Error &error) {
        if (!is_invalid_shard_operation(error) || !context.is_closed(shard))
            throw;
    }
    std::optional<std::string> text;
    if (cursor && cursor->sequence == sequence)
        text = cursor->text;
    co_return text;
}

} // namespace

Error gap_error(const TopicRef &ref, int shard, int64_t wanted, int64_t oldest)
{
    const int64_t lost = oldest - wanted;
    const std::string first = std::to_string(wanted);
    Error error(
        ErrorKind::Gap,
        fmt::format("records of DataHub {} expired before they were read", label(ref, shard)),
        lost == 1 ? fmt::format("Sequence {} is lost.", first)
                  : fmt::format("{} sequences are lost, from {} to {}.", lost, first, oldest - 1));
    error.set_oldest_sequence(oldest);
    return error;
}

Task<Measure> locate(ReadContext &context, int shard, const Sequencer &sequencer)
{
    Measure measure = co_await context.measure(shard);
    co_await context.verify_topic(); // done last, so that it also covers the measure
    const ShardExtent &extent = measure.extent;
    const int64_t wanted = sequencer.wanted().sequence;
    if (wanted < extent.oldest_sequence)
        throw gap_error(context.ref(), shard, wanted, extent.oldest_sequence);
    if (sequencer.known_end() > extent.end_sequence)
        throw Error(
            ErrorKind::PastEnd,
            fmt::format("position lies beyond the end of DataHub {}", label(context.ref(), shard)),
            fmt::format("It is at sequence {}, and the shard's next record will have sequence {}.",
                        wanted, extent.end_sequence));
    co_return measure;
}

Task<std::optional<std::string>> seek(ReadContext &context, int shard, const Sequencer &sequencer)
{
    const Position wanted = sequencer.wanted();
    std::optional<std::string> cursor;
    // Reading the previous record again shows whether it is still the same one.
    if (wanted.batch_index == 0 && wanted.sequence > 0 && sequencer.knows_previous_time())
        cursor = co_await seek_sequence(context, shard, wanted.sequence - 1);
    if (!cursor)
        cursor = co_await seek_sequence(context, shard, wanted.sequence);
    if (cursor)
        co_return cursor;

    // Not every server can seek to the place after the newest record.
    const Measure measure = co_await locate(context, shard, sequencer);
    if (wanted.sequence == measure.extent.oldest_sequence)
        cursor = measure.oldest.text;
    else if (wanted.sequence == measure.extent.end_sequence)
        cursor = measure.latest.text;
    co_return cursor;
}

Task<std::optional<std::string>> seek_or_oldest(ReadContext &context, int shard,
                                                Sequencer &sequencer,
                                                std::optional<int64_t> &margin)
{
    const int64_t wanted = sequencer.wanted().sequence;
    std::optional<std::string> cursor = co_await seek_sequence(context, shard, wanted);
    if (cursor)
        co_return cursor;

    const Measure measure = co_await context.measure(shard);
    const int64_t oldest = measure.extent.oldest_sequence;
    const int64_t end =
        std::min(measure.extent.end_sequence, sequencer.until().value_or(limits::sequence));
    if (oldest <= wanted || oldest >= end)
        co_return co_await seek(context, shard, sequencer);

    // What expired during the last attempt shows how much will during the next.
    margin = margin ? std::min(2 * *margin + oldest - wanted, end - 1 - oldest) : 0;
    sequencer = Sequencer({oldest + *margin, 0}, sequencer.until(), std::nullopt);
    if (*margin == 0)
        co_return measure.oldest.text;
    co_return co_await seek_sequence(context, shard, oldest + *margin);
}

} // namespace datahub::client
