#include "datahub_fdw/replay/offset_copier.hpp"
#include "datahub_fdw/catalog/positions.hpp"
#include "datahub_fdw/catalog/problems.hpp"
#include "datahub_fdw/catalog/sync_config.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/pg/wait.hpp"

namespace datahub::sync {
namespace {

using namespace std::chrono_literals;

// An idle sync copies too, which is how it notices that the subscription was deleted or reset.
constexpr auto copy_interval = 2s;
// This limits one attempt, and the wait at the end of a call.
constexpr std::chrono::milliseconds patience = 3s;
// The next copy is a retry as well.
constexpr int most_retries = 2;

// Moving a subscription's offsets can make its other consumers lose records, so SELECT on the
// source is not enough. Whoever may use the server could make a foreign table of their own.
bool may_commit_offsets(const SyncConfig &config)
{
    return pg::call([&] {
        return pg::owns_relation(config.source.relid, config.sync.owner) ||
               pg::may_use_server(config.source.server, config.sync.owner);
    });
}

pg::Error failed_copy(const std::string &subscription, std::string_view cause)
{
    return finding(fmt::format("could not copy the sync's positions to subscription {}: {}",
                               pg::quoted(subscription), cause));
}

pg::Error reset_warning(const Sync &sync, const std::string &subscription)
{
    return finding(fmt::format("subscription {} was reset in DataHub, which does not move the sync",
                               pg::quoted(subscription)))
        .detail("The sync's positions replace the offsets that were set.")
        .hint(fmt::format("To move a sync, stop it and use datahub.reset_sync. To remove this "
                          "warning and any others: CALL datahub.clear_warnings({})",
                          call_arguments(sync)));
}

} // namespace

void OffsetCopier::configure(const SyncConfig &config)
{
    std::optional<Destination> to;
    if (!config.properties.subscription.empty())
        to = {config.source.settings, config.source.topic, config.properties.subscription,
              may_commit_offsets(config)};
    if (to == to_)
        return;
    copying_ = {};
    next_copy_ = {};
    reported_.reset();
    if (to) {
        client::Settings settings = to->settings;
        settings.request_timeout = std::min(settings.request_timeout, patience);
        settings.max_retries = std::min(settings.max_retries, most_retries);
        client_ = pg::open_client(settings);
    }
    to_ = std::move(to);
}

void OffsetCopier::step()
{
    if (copying_.ready())
        record(copying_.get());
    if (to_ && !copying_.valid() && Clock::now() >= next_copy_)
        start_copy();
}

void OffsetCopier::finish(bool commits)
{
    if (!commits && copying_.ready())
        record(copying_.get());
    if (!to_ || !commits)
        return;
    // A copy that is in progress has older positions, but may bring sessions that we need.
    const Clock::time_point deadline = Clock::now() + patience;
    await_copy(deadline);
    if (Clock::now() < deadline) {
        start_copy();
        await_copy(deadline);
    }
}

void OffsetCopier::await_copy(Clock::time_point deadline)
{
    while (copying_.valid() && !copying_.ready() && Clock::now() < deadline)
        pg::wait_for_news(pg::WaitEvent::Reply,
                          std::chrono::ceil<std::chrono::milliseconds>(
                              std::max(deadline - Clock::now(), Clock::duration::zero())));
    if (copying_.ready())
        record(copying_.get());
    else if (copying_.valid())
        record({.sessions = {},
                .error = client::Error(client::ErrorKind::Timeout, "DataHub did not answer")});
    copying_ = {};
}

// Does nothing if the sync has another subscription by now.
void OffsetCopier::transact(const std::function<void(const Sync &)> &body)
{
    try {
        transact_([&](const Sync &sync) {
            if (load_properties(sync).subscription == to_->subscription)
                body(sync);
        });
    } catch (...) {
        reported_.reset();
        throw;
    }
}

void OffsetCopier::start_copy()
{
    next_copy_ = Clock::now() + copy_interval;
    transact([&](const Sync &sync) {
        if (!to_->permitted)
            return report(sync, failed_copy(to_->subscription, "permission denied")
                                    .hint("The sync's owner must own the source, or have USAGE on "
                                          "its foreign server."));
        client::OffsetCommit commit = load_offset_commit(sync.id, shards_);
        commit.topic_created = sync.topic_created.value_or(0);
        sessions_ = commit.sessions;
        if (!commit.offsets.empty())
            copying_ = commit_offsets(*client_, to_->topic, to_->subscription, std::move(commit));
    });
}

void OffsetCopier::record(const client::CommitOutcome &outcome)
{
    next_copy_ = Clock::now() + copy_interval;
    if (!outcome.error && !outcome.was_reset && outcome.sessions == sessions_ && reported_ == "")
        return;
    transact([&](const Sync &sync) {
        for (const auto &[shard, session] : outcome.sessions)
            if (!sessions_.contains(shard) || sessions_.at(shard) != session)
                store_offset_session(sync.id, shard, session);
        if (outcome.was_reset)
            report_problem(sync.id, Problem::SubscriptionReset,
                           reset_warning(sync, to_->subscription));
        report(sync, outcome.error ? std::optional(explain(sync, *outcome.error)) : std::nullopt);
    });
}

pg::Error OffsetCopier::explain(const Sync &sync, const client::Error &error) const
{
    const pg::Error cause(error);
    std::string hint = cause.hint();
    if (client::is_taken_over(error))
        hint = fmt::format("Give the sync a subscription of its own. Or stop the other consumer, "
                           "and overwrite its offsets: {}",
                           set_sync_property_command(sync, "subscription", to_->subscription));
    else if (error.code() == "NoSuchSubscription")
        hint =
            fmt::format("To use a new one, as a role that owns both the sync and the source: CALL "
                        "datahub.set_sync_property({}, 'subscription', "
                        "datahub.create_subscription({}))",
                        call_arguments(sync), pg::sql_literal(sync.source_name));
    return failed_copy(to_->subscription, cause.message()).detail(cause.detail()).hint(hint);
}

// The stored warning is replaced only when our own result changes. Otherwise a worker whose copies
// succeed would keep withdrawing the warning of one whose copies fail.
void OffsetCopier::report(const Sync &sync, const std::optional<pg::Error> &failure)
{
    const std::string message = failure ? failure->message() : "";
    if (reported_ != message)
        withdraw_problem(sync.id, Problem::FailedOffsetCopy);
    if (failure)
        report_problem(sync.id, Problem::FailedOffsetCopy, *failure);
    reported_ = message;
}

} // namespace datahub::sync
