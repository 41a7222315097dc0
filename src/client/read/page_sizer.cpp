#include "datahub_fdw/client/read/page_sizer.hpp"

#include <algorithm>

#include "datahub_fdw/client/faults.hpp"

namespace datahub::client {

namespace {

// Two waiting and two with the caller.
constexpr size_t pages_per_share = 4;
// Larger pages gain nothing, and fall out of the processor's cache.
constexpr size_t largest_target = 2 * limits::megabyte;
// A page may miss its target by this factor before it is thrown away.
constexpr size_t tolerance = 4;
constexpr size_t least_max_bytes = 256 * limits::kilobyte;
// How fast the limit grows once the caller wants more than it expected.
constexpr size_t growth = 4;
// How fast it shrinks before a record that cannot be decoded. Each step fetches the schema again.
constexpr size_t retreat = 16;

} // namespace

PageSizer::PageSizer(ReadContext &context) : context_(context)
{
    if (const auto rows = context.options().expected_rows)
        modest_limit_ = std::clamp<int64_t>(*rows, 1, limits::read_records);
}

size_t PageSizer::target_bytes() const
{
    return std::min(context_.share_bytes() / pages_per_share, largest_target);
}

void PageSizer::size(ReadRequest &request, const Sequencer &sequencer) const
{
    const bool batches = context_.protocol() == Protocol::Batch;
    size_t limit = std::min<size_t>(context_.options().fetch_size, modest_limit_);
    if (const auto until = sequencer.until(); until && (batches || !sequencer.sequences_shared())) {
        // One more covers the record that shows the last sequence to be complete.
        const int64_t remaining = *until - sequencer.wanted().sequence + (batches ? 0 : 1);
        limit = std::clamp<int64_t>(remaining, 1, static_cast<int64_t>(limit));
    }
    if (!batches)
        limit = std::max<size_t>(limit, sequencer.records_to_skip() + size_t{1});

    const size_t fitting =
        target_bytes() / (entry_bytes_ > 0 ? entry_bytes_ : context_.entry_bytes());
    limit = std::max<size_t>(std::min({limit, fitting, ceiling_, next_at_most_}), 1);
    request.limit = static_cast<int>(limit);
    request.max_bytes =
        limit == 1 ? limits::page_bytes : std::max(target_bytes() * tolerance, least_max_bytes);
}

void PageSizer::note_reply(const ReadRequest &request, const ReadReply &reply, bool behind)
{
    if (reply.entries == 0)
        return;
    // A server may count a batch's records against the limit, not the batch.
    const bool limit_reached = behind && request.format == Protocol::Batch;
    const size_t counted = limit_reached
                               ? std::clamp<size_t>(request.limit, reply.entries,
                                                    std::max(reply.entries, reply.page->count()))
                               : reply.entries;
    entry_bytes_ = std::max<size_t>(reply.page->used() / counted, 1);
    context_.note_entry_bytes(entry_bytes_);
    // Small records may have large ones close behind.
    if (next_at_most_ < limits::read_records)
        next_at_most_ = 2 * static_cast<size_t>(request.limit);
    modest_limit_ = std::min<size_t>(modest_limit_ * growth, limits::read_records);
}

bool PageSizer::note_failure(const ReadRequest &request, const Error &error)
{
    const size_t limit = request.limit;
    if (limit == 1)
        return false;
    if (const auto *too_large = dynamic_cast<const TooLarge *>(&error)) {
        // The reply may have held fewer than the limit, so the ratio alone may not be enough.
        entry_bytes_ = std::max<size_t>(too_large->needed() / limit, 1);
        next_at_most_ = std::max<size_t>(limit / tolerance, 1);
        return true;
    }
    if (error.kind() != ErrorKind::Unsupported)
        return false;
    ceiling_ = std::max<size_t>(limit / retreat, 1);
    return true;
}

} // namespace datahub::client
