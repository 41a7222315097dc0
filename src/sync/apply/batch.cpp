#include "datahub_fdw/sync/apply/batch.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/apply/applier.hpp"
#include "datahub_fdw/sync/catalog/dead_letters.hpp"

namespace datahub::sync {
namespace {

// The records that skip_record has named.
class Skips {
public:
    explicit Skips(SyncId id) : id_(id)
    {
        for (const pg::ResultRow &row : pg::query_bookkeeping(
                 "SELECT shard, sequence, batch_index FROM datahub.skips WHERE sync_id = $1", {id}))
            records_.emplace(row.get<int>(0),
                             client::Position{row.get<int64>(1), row.get<uint32>(2)});
    }

    bool name(const Change &change) const
    {
        return !records_.empty() &&
               (records_.contains({change.shard(), change.first->position()}) ||
                records_.contains({change.shard(), change.last()->position()}));
    }

    void forget_before(int shard, client::Position next) const
    {
        if (!records_.empty())
            pg::query_bookkeeping(
                "DELETE FROM datahub.skips WHERE sync_id = $1 AND shard = $2"
                " AND (sequence, batch_index) < ($3, $4)",
                {id_, shard, next.sequence, static_cast<int32>(next.batch_index)});
    }

private:
    SyncId id_;
    std::set<std::pair<int, client::Position>> records_;
};

pg::Error stopping_error(const Setup &setup, const Failure &failure)
{
    const client::Record &record = *failure.entry.record;
    std::string place =
        convert::describe_record(setup.source.topic, failure.change.shard(), record);
    if (!failure.column.empty())
        place += ", column " + pg::quoted(failure.column);

    const std::string skip =
        "CALL datahub.skip_record(" + call_arguments(setup.sync) + ", " +
        std::to_string(failure.change.shard()) + ", " + std::to_string(record.sequence) +
        (record.batch_index > 0 ? ", " + std::to_string(record.batch_index) : "") + ")";
    pg::Error error = failure.error;
    // PostgreSQL suggests another DateStyle, but a sync's is fixed.
    if (error.sqlstate() == ERRCODE_DATETIME_FIELD_OVERFLOW && !error.hint().empty())
        error.hint("Dates are read year first. For another order, use to_date() in a mapping.");
    std::string hint = error.hint().empty() ? "" : error.hint() + "\n";
    hint += "Once the cause is mended, the sync goes on from this record. To set it aside: " + skip;
    if (failure.bad_record)
        hint += "\nTo set all bad records aside: " +
                set_sync_property_command(setup.sync, "on_error", "dead_letter");
    return error.prefix("could not apply the record at " + place).hint(hint);
}

class BatchRun {
public:
    BatchRun(const Setup &setup, const client::Topic &topic, const Batch &batch)
        : setup_(setup), topic_(topic), batch_(batch), changes_(batch.changes),
          skips_(setup.sync.id)
    {
    }

    void apply()
    {
        if (changes_.empty())
            return;
        Applier applier(setup_, topic_);
        while (done_ < changes_.size() && !result_.stop) {
            const auto rest = changes_.subspan(done_);
            const size_t before_skip =
                std::ranges::find_if(rest, [&](const Change &c) { return skips_.name(c); }) -
                rest.begin();
            if (before_skip == 0) {
                reject(rest.front(), ERRCODE_SUCCESSFUL_COMPLETION,
                       "skipped by datahub.skip_record");
                done_++;
                continue;
            }
            done_ += applier.apply(rest.first(before_skip),
                                   [&](const Failure &failure) { return handle(failure); });
            // The applier counts a failure that it stopped at as not behind it.
            if (full_) {
                done_++;
                result_.stop = too_many_dead_letters(setup_);
            }
        }
    }

    BatchResult save_positions(std::vector<Lane> &lanes)
    {
        for (const Change &change : changes_.first(done_)) {
            Progress &progress = progress_of(change);
            progress.last = change.last().record;
            progress.counts.records += change.records();
        }
        for (const Change &change : changes_.subspan(done_))
            if (Progress &progress = progress_of(change); progress.unread == nullptr)
                progress.unread = change.first.record;
        for (const int shard : batch_.finished)
            progress_[shard].finished = done_ == changes_.size();

        for (Lane &lane : lanes)
            if (const auto found = progress_.find(lane.shard()); found != progress_.end())
                save(lane, found->second);
        result_.totals.transactions = done_ > 0 ? 1 : 0;
        return std::move(result_);
    }

private:
    struct Progress {
        const client::Record *last = nullptr;
        const client::Record *unread = nullptr;
        Totals counts;
        bool finished = false;
    };

    Progress &progress_of(const Change &change)
    {
        if (recent_ == nullptr || recent_shard_ != change.shard()) {
            recent_shard_ = change.shard();
            recent_ = &progress_[recent_shard_];
        }
        return *recent_;
    }

    // Returns whether to go on.
    bool handle(const Failure &failure)
    {
        if (!failure.bad_record || !setup_.properties.dead_letter) {
            result_.stop = stopping_error(setup_, failure);
            return false;
        }
        if (!room_)
            room_ = dead_letter_room(setup_);
        if (*room_ <= 0) {
            result_.stop = too_many_dead_letters(setup_);
            return false;
        }
        reject(failure.change, failure.error.sqlstate(), failure.summary());
        full_ = *room_ <= 0;
        return !full_;
    }

    void reject(const Change &change, int sqlstate, const std::string &message)
    {
        if (!legible_)
            legible_ = legible_parts(setup_, topic_);
        store_dead_letter(setup_.sync.id, topic_, *legible_, change, sqlstate, message);
        Totals &counts = progress_of(change).counts;
        counts.rejected += change.records();
        counts.records -= change.records();
        if (room_)
            *room_ -= change.records();
    }

    void save(Lane &lane, const Progress &progress)
    {
        ShardPosition to = lane.stored;
        if (progress.last != nullptr) {
            to.next = progress.last->next_position();
            to.last_time = progress.last->system_time;
            to.floats = false;
        }
        to.finished = progress.finished;
        to.end_seen_time = lane.end_seen_time();
        to.end_sequence =
            std::max(lane.end_sequence(), to.next.sequence + (to.next.batch_index > 0 ? 1 : 0));
        const client::Record *unread =
            progress.unread != nullptr ? progress.unread : lane.peek().record;
        to.unread_time.reset();
        if (unread != nullptr) {
            to.unread_time = unread->system_time;
            to.end_sequence = std::max(*to.end_sequence, unread->sequence + 1);
        } else if (to.next.sequence < *to.end_sequence) {
            to.unread_time = to.last_time;
        }

        move_position(setup_.sync.id, lane.stored, to, progress.counts, topic_.lifecycle_days);
        skips_.forget_before(lane.shard(), to.next);
        lane.stored = to;
        result_.totals += progress.counts;
    }

    const Setup &setup_;
    const client::Topic &topic_;
    const Batch &batch_;
    const std::span<const Change> changes_;
    const Skips skips_;

    size_t done_ = 0;
    std::optional<int64> room_; // for dead letters
    bool full_ = false;
    std::optional<Legible> legible_;
    std::map<int, Progress> progress_;
    int recent_shard_ = 0;
    Progress *recent_ = nullptr;
    BatchResult result_;
};

} // namespace

BatchResult apply_batch(const Setup &setup, const client::Topic &topic, const Batch &batch,
                        std::vector<Lane> &lanes)
{
    BatchRun run(setup, topic, batch);
    run.apply();
    return run.save_positions(lanes);
}

} // namespace datahub::sync
