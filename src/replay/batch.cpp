#include "datahub_fdw/replay/batch.hpp"
#include "datahub_fdw/catalog/dead_letters.hpp"
#include "datahub_fdw/catalog/error_policy.hpp"
#include "datahub_fdw/catalog/positions.hpp"
#include "datahub_fdw/catalog/sync_config.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/replay/applier.hpp"
#include "datahub_fdw/stream/pairing.hpp"
#include "datahub_fdw/target/related_tables.hpp"

namespace datahub::sync {
namespace {

pg::Error stopping_error(const SyncConfig &config, const Failure &failure)
{
    const client::Record &record = failure.entry.record();
    const int shard = failure.entry.shard();
    std::string place = describe_record(config.source.topic, shard, record);
    if (!failure.table.empty())
        place += fmt::format(", table {}", failure.table);
    if (!failure.column.empty())
        place += fmt::format(", column {}", pg::quoted(failure.column));

    pg::Error error = failure.error;
    explain_foreign_key_wait(config, record.system_time, error);
    // PostgreSQL suggests another DateStyle, but a sync's is fixed.
    if (error.sqlstate() == ERRCODE_DATETIME_FIELD_OVERFLOW &&
        client::contains_ignoring_case(error.hint(), "\"datestyle\""))
        error.hint("Dates are read year first. For another order, use to_date() in a mapping.");
    if (is_missing_partition(error) && error.hint().empty())
        error.hint("Create the partition, or set auto_partitioning.enable. A key of text must then "
                   "be written as auto_partitioning.time_format says.");
    std::string hint = fmt::format(
        "{}{}Once the cause is fixed, the sync goes on from this record. To move it to the dead "
        "letters instead: CALL datahub.skip_record({}, {}, {}{})",
        error.hint(), error.hint().empty() ? "" : "\n", call_arguments(config.sync), shard,
        record.sequence, record.batch_index > 0 ? fmt::format(", {}", record.batch_index) : "");
    if (failure.bad_record)
        hint += fmt::format("\nTo do that with all bad records: {}",
                            set_sync_property_command(config.sync, "on_error", "dead_letter"));
    return error.prefix(fmt::format("could not apply the record at {}", place)).hint(hint);
}

// Whether the first change is a lone before image whose after image is surely among the others.
// With another lone image of the table in between, or at the same time, keys may have been swapped.
bool has_late_partner(std::span<const Unit> changes, const StreamRules &rules)
{
    const UnpairedImages images(rules.key_fields);
    const Entry &before = changes.front().first;
    if (changes.front().after || !before.is(Operation::BeforeImage) ||
        images.key_places(before).empty())
        return false;
    Entry partner;
    for (const Unit &later : changes.subspan(1)) {
        const Entry &entry = later.first;
        if (partner && entry->system_time > partner->system_time)
            break;
        if (entry.events().size() > 1 || entry.is(Operation::Invalid))
            return false;
        if (entry.events().empty() || !UnpairedImages::same_table(before, entry))
            continue;
        const bool is_lone =
            !later.after && (entry.is(Operation::BeforeImage) || entry.is(Operation::AfterImage));
        const bool has_key =
            images.same_key(before, entry) || images.same_key(before, later.last());
        if (!partner && has_key && entry.is(Operation::AfterImage))
            partner = entry;
        else if (is_lone || (has_key && !partner))
            return false;
    }
    return static_cast<bool>(partner);
}

class BatchRun {
public:
    BatchRun(Router &router, Pace &pace, std::span<const Unit> changes,
             const std::function<bool(const Unit &)> &is_in_turn)
        : router_(router), pace_(pace), config_(router.config()), is_in_turn_(is_in_turn),
          skips_(load_skips(config_.sync.id)), later_(config_, changes),
          applier_(router, pace, later_)
    {
        result_.has_skips = !skips_.empty();
    }

    BatchResult apply(std::span<const Unit> changes)
    {
        pace_.begin_transaction();
        size_t &done = result_.done;
        while (done < changes.size() && !result_.stop && !result_.postponed &&
               !pace_.wants_commit()) {
            const auto rest = changes.subspan(done);
            const size_t ordinary =
                std::ranges::find_if(rest,
                                     [&](const Unit &c) { return is_skipped(c) || is_early(c); }) -
                rest.begin();
            result_.postponed = ordinary == 0 && !is_skipped(rest.front());
            if (result_.postponed)
                break;
            if (ordinary == 0) {
                reject(rest.front(), ERRCODE_SUCCESSFUL_COMPLETION,
                       "skipped by datahub.skip_record");
                done++;
                continue;
            }
            done += applier_.apply(rest.first(ordinary), [&](const Failure &failure) {
                return is_superseded(failure, changes) || handle(failure);
            });
            // The applier does not count the failure that it stopped at, though that was rejected.
            if (filled_last_room_)
                done++;
        }
        later_.save();
        return std::move(result_);
    }

private:
    bool is_skipped(const Unit &change) const
    {
        return !skips_.empty() && (skips_.contains(RecordId::of(change.first)) ||
                                   skips_.contains(RecordId::of(change.last())));
    }

    // A truncate waits for all that precedes it in time, in every shard.
    bool is_early(const Unit &change) const
    {
        return router_.merge_rules().by_time && change.first.is(Operation::Truncate) &&
               config_.properties.workers == 1 && !is_in_turn_(change);
    }

    // A before image whose delete would cascade is left out if its after image comes later in the
    // batch, and is sure to overwrite the row.
    bool is_superseded(const Failure &failure, std::span<const Unit> changes) const
    {
        const Properties &properties = config_.properties;
        return failure.error.sqlstate() == ERRCODE_TRIGGERED_ACTION_EXCEPTION &&
               !properties.is_mirror && properties.filter.empty() &&
               properties.upsert_mode != UpsertMode::Ignore &&
               has_late_partner(changes.subspan(&failure.change - changes.data()),
                                router_.merge_rules());
    }

    // Returns whether to go on.
    bool handle(const Failure &failure)
    {
        result_.postponed = is_conflict(failure.error) && !is_in_turn_(failure.change);
        if (result_.postponed)
            return false;
        if (!failure.bad_record || !config_.properties.dead_letter) {
            result_.stop = stopping_error(config_, failure);
            return false;
        }
        if (!room_)
            room_ = dead_letter_room(config_);
        if (*room_ > 0) {
            reject(failure.change, failure.error.sqlstate(), failure.summary());
            filled_last_room_ = *room_ <= 0;
        }
        if (*room_ <= 0)
            result_.stop = too_many_dead_letters(config_);
        return !result_.stop;
    }

    void reject(const Unit &change, int sqlstate, const std::string &message)
    {
        if (!visible_)
            visible_ = visible_fields(config_, router_.topic());
        applier_.watch(change, store_dead_letter(config_.sync.id, router_.topic(), *visible_,
                                                 change, sqlstate, message));
        result_.rejected.push_back(&change);
        if (room_)
            *room_ -= change.records();
    }

    Router &router_;
    Pace &pace_;
    const SyncConfig &config_;
    const std::function<bool(const Unit &)> &is_in_turn_;
    const std::set<RecordId> skips_;
    LaterChanges later_;
    Applier applier_;

    std::optional<int64> room_; // for dead letters
    bool filled_last_room_ = false;
    std::optional<VisibleFields> visible_;
    BatchResult result_;
};

} // namespace

BatchResult apply_batch(Router &router, Pace &pace, std::span<const Unit> changes,
                        const std::function<bool(const Unit &)> &is_in_turn)
{
    return BatchRun(router, pace, changes, is_in_turn).apply(changes);
}

} // namespace datahub::sync
