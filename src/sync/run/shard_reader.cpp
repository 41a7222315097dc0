#include "datahub_fdw/sync/run/shard_reader.hpp"
#include "datahub_fdw/pg/wait.hpp"

namespace datahub::sync {

void ShardReader::open()
{
    feed_ = topic_.open(stored.shard, stored.next, until_, stored.last_time, stored.floats);
}

DecodedPagePtr ShardReader::take()
{
    pg::check_for_interrupts();
    return std::static_pointer_cast<const DecodedPage>(feed_->take());
}

int64 ShardReader::end_sequence() const
{
    const int64 heard = feed_ ? feed_->end_sequence().value_or(0) : 0;
    return std::max({surveyed_end_, heard, stored.end_sequence.value_or(0)});
}

void ShardReader::save(SyncId id, const Progress &progress, int lifecycle_days)
{
    ShardPosition to = stored;
    if (progress.last) {
        to.next = progress.last->next_position();
        to.last_time = progress.last->system_time;
        to.floats = false;
    }
    if (progress.max_event_time > 0)
        to.max_event_time = progress.max_event_time;
    to.finished = progress.finished;
    to.end_seen_time = end_seen_time();
    to.end_sequence =
        std::max(end_sequence(), to.next.sequence + (to.next.batch_index > 0 ? 1 : 0));
    to.unread_time.reset();
    if (progress.unread) {
        to.unread_time = progress.unread->system_time;
        to.end_sequence = std::max(*to.end_sequence, progress.unread->sequence + 1);
    } else if (to.next.sequence < *to.end_sequence) {
        to.unread_time = to.last_time;
    }
    move_position(id, stored, to, progress.counts, lifecycle_days);
    stored = to;
}

} // namespace datahub::sync
