// All of a transaction's rows go into one spool. What a subtransaction wrote is always the end of
// it, so a rollback is a truncation. The rows are published just before the commit record is
// written, which is the last moment at which a failure can still roll the transaction back.
#include <array>
#include <set>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/client/write/publisher.hpp"

#include "datahub_fdw/fdw/spool.hpp"
#include "datahub_fdw/fdw/unpublished.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/pg/wait.hpp"

extern "C" {
#include "access/parallel.h"
#include "access/xact.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "storage/predicate.h"
#include "storage/proc.h"
#include "utils/timeout.h"
}

namespace datahub::fdw {

struct Destination {
    Destination(client::Client opened, client::TopicRef name, client::Topic described,
                client::PublishOptions chosen)
        : client(std::move(opened)), ref(std::move(name)), topic(std::move(described)),
          options(chosen), checker(topic, options)
    {
    }

    const client::Client client;
    const client::TopicRef ref;
    const client::Topic topic;
    const client::PublishOptions options;
    const client::RecordChecker checker;
    std::set<int> active_shards; // as last listed, for rows that name their shard

    // These are set with its first row in the spool.
    size_t number = 0;
    size_t topic_number = 0; // counts the different topics from 0
    int64 first_offset = 0;
};

namespace {

using Clock = std::chrono::steady_clock;

// Each has buffers of its own. More topics take more passes over the spool.
constexpr size_t topics_at_once = 8;

bool same_name(const client::TopicRef &a, const client::TopicRef &b)
{
    return client::equal_ignoring_case(a.project, b.project) &&
           client::equal_ignoring_case(a.topic, b.topic);
}

// One topic can be reached through several endpoints, so its creation time is what tells it from
// a namesake in another region.
bool leads_to(const Destination &destination, const client::TopicRef &ref,
              const client::Topic &topic)
{
    return same_name(destination.ref, ref) && destination.topic.create_time == topic.create_time;
}

// A parallel worker cannot see its leader's memory, so the leader holds this lock along with the
// rows. A rollback releases both.
LOCKTAG topic_lock(int leader_pid, const client::TopicRef &ref, const client::Topic &topic)
{
    // This spells "DP". The advisory locks of SQL have 1 or 2 in this field.
    constexpr uint16 lock_space = 0x4450;
    const std::string name =
        client::to_lower(fmt::format("{}.{} {}", ref.project, ref.topic, topic.create_time));
    const uint32 hash = hash_bytes(reinterpret_cast<const unsigned char *>(name.data()),
                                   static_cast<int>(name.size()));
    LOCKTAG tag;
    SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, leader_pid, hash, lock_space);
    return tag;
}

bool leader_holds_rows(const client::TopicRef &ref, const client::Topic &topic)
{
    const LOCKTAG tag = topic_lock(MyProc->lockGroupLeader->pid, ref, topic);
    int holders = 0;
    pg::call([&] { GetLockConflicts(&tag, ExclusiveLock, &holders); });
    return holders > 0;
}

// PostgreSQL stops the timer of statement_timeout before it commits, unless a procedure commits.
// The wait for the service should still be bounded by it, so it gets that time anew.
std::optional<Clock::time_point> commit_deadline()
{
    if (StatementTimeout <= 0 || MyBackendType != B_BACKEND ||
        get_timeout_active(STATEMENT_TIMEOUT))
        return std::nullopt;
    return Clock::now() + std::chrono::milliseconds(StatementTimeout);
}

// Publishes the rows for one topic in their order, whichever destinations they were given to.
class TopicWriter {
public:
    void set_deadline(std::optional<Clock::time_point> deadline) { deadline_ = deadline; }

    void add(const Destination &destination, const client::OutgoingRecord &record)
    {
        if (&destination != destination_) {
            finish();
            destination_ = &destination;
            publisher_.emplace(destination.client, destination.ref, destination.topic,
                               destination.options, rows_);
        }
        wait_until([&] { return !publisher_->full(); });
        publisher_->add(record);
        ++rows_;
    }

    void flush()
    {
        if (publisher_)
            publisher_->flush();
    }

    void finish()
    {
        flush();
        wait_until([&] { return !publisher_ || publisher_->done(); });
    }

private:
    template <class Condition>
    void wait_until(Condition condition) const
    {
        while (!condition()) {
            std::optional<std::chrono::milliseconds> left;
            if (deadline_)
                left = std::chrono::ceil<std::chrono::milliseconds>(*deadline_ - Clock::now());
            if (left && left->count() <= 0)
                throw pg::Error(ERRCODE_QUERY_CANCELED,
                                "canceling statement due to statement timeout");
            pg::wait_for_news(pg::WaitEvent::Reply, left);
        }
    }

    std::optional<Clock::time_point> deadline_;
    const Destination *destination_ = nullptr;
    std::optional<client::Publisher> publisher_;
    size_t rows_ = 0;
};

class UnpublishedRows {
public:
    // Each has at least one row, and they are in the order of their first rows.
    std::span<const std::shared_ptr<Destination>> destinations() const { return destinations_; }

    void add(const std::shared_ptr<Destination> &destination, const client::OutgoingRecord &record);
    void release(int level) noexcept;
    void roll_back(int level) noexcept;
    void publish() const;
    void close() { spool_.close(); }

private:
    // Where the rows of an open subtransaction begin. One that has written none has no mark.
    struct Mark {
        int level;
        int64 offset;
    };

    void enlist(const std::shared_ptr<Destination> &destination);
    size_t count_topics() const;
    void publish_topics_from(size_t first, std::optional<Clock::time_point> deadline) const;

    Spool spool_;
    std::vector<std::shared_ptr<Destination>> destinations_;
    std::vector<Mark> marks_;
};

void UnpublishedRows::add(const std::shared_ptr<Destination> &destination,
                          const client::OutgoingRecord &record)
{
    const int level = GetCurrentTransactionNestLevel();
    if (marks_.empty() || marks_.back().level < level)
        marks_.push_back({level, spool_.size()});
    if (destination->number >= destinations_.size() ||
        destinations_[destination->number] != destination)
        enlist(destination);
    spool_.append(destination->number, record);
}

void UnpublishedRows::enlist(const std::shared_ptr<Destination> &destination)
{
    const LOCKTAG tag = topic_lock(MyProcPid, destination->ref, destination->topic);
    pg::call([&] { LockAcquire(&tag, ShareLock, false, false); });

    const auto twin = std::ranges::find_if(destinations_, [&](const auto &other) {
        return leads_to(*other, destination->ref, destination->topic);
    });
    destination->number = destinations_.size();
    destination->topic_number =
        twin != destinations_.end() ? (*twin)->topic_number : count_topics();
    destination->first_offset = spool_.size();
    destinations_.push_back(destination);
}

size_t UnpublishedRows::count_topics() const
{
    size_t count = 0;
    for (const auto &destination : destinations_)
        count = std::max(count, destination->topic_number + 1);
    return count;
}

void UnpublishedRows::release(int level) noexcept
{
    if (marks_.empty() || marks_.back().level < level)
        return;
    marks_.back().level = level - 1;
    if (marks_.size() > 1 && marks_[marks_.size() - 2].level == level - 1)
        marks_.pop_back();
}

void UnpublishedRows::roll_back(int level) noexcept
{
    if (marks_.empty() || marks_.back().level < level)
        return;
    spool_.truncate(marks_.back().offset);
    marks_.pop_back();
    while (!destinations_.empty() && destinations_.back()->first_offset >= spool_.size())
        destinations_.pop_back();
}

void UnpublishedRows::publish() const
{
    if (destinations_.empty())
        return;
    // PostgreSQL makes this check after our callback, when the rows would be out. A transaction
    // that has passed it counts as prepared, so a later conflict fails the other transaction.
    pg::call([] { PreCommit_CheckForSerializationFailure(); });

    const std::optional<Clock::time_point> deadline = commit_deadline();
    const size_t topics = count_topics();
    try {
        for (size_t first = 0; first < topics; first += topics_at_once)
            publish_topics_from(first, deadline);
    } catch (...) {
        throw pg::current_error().context(
            topics == 1 ? fmt::format("publishing to topic {} at commit",
                                      topic_label(destinations_.front()->ref))
                        : fmt::format("publishing to {} topics at commit; the others may have "
                                      "received their rows",
                                      topics));
    }
}

void UnpublishedRows::publish_topics_from(size_t first,
                                          std::optional<Clock::time_point> deadline) const
{
    std::array<TopicWriter, topics_at_once> writers;
    for (TopicWriter &writer : writers)
        writer.set_deadline(deadline);
    Spool::Reader reader(spool_);
    while (const std::optional<uint32> number = reader.next()) {
        pg::check_for_interrupts();
        const Destination &destination = *destinations_.at(*number);
        if (destination.topic_number >= first && destination.topic_number < first + topics_at_once)
            writers[destination.topic_number - first].add(destination, reader.record());
    }
    std::ranges::for_each(writers, &TopicWriter::flush);
    std::ranges::for_each(writers, &TopicWriter::finish);
}

// It is null until the transaction's first row. The end of the transaction deletes it, not exit().
UnpublishedRows *unpublished = nullptr;
// Another extension's callback may run SQL after ours.
bool too_late = false;

std::span<const std::shared_ptr<Destination>> held_destinations()
{
    if (unpublished == nullptr)
        return {};
    return unpublished->destinations();
}

void before_commit_or_prepare(XactEvent event)
{
    if (event == XACT_EVENT_PRE_PREPARE && holds_unpublished_rows())
        throw pg::Error(ERRCODE_FEATURE_NOT_SUPPORTED,
                        fmt::format("cannot PREPARE a transaction that has unpublished rows for "
                                    "topic {}",
                                    topic_label(held_destinations().front()->ref)))
            .hint("Publish the rows in a transaction that ends with a plain commit.");
    unpublished->publish();
    unpublished->close();
}

void at_transaction_event(XactEvent event, void *)
{
    too_late = event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE;
    if (!too_late)
        delete std::exchange(unpublished, nullptr);
    else if (unpublished != nullptr)
        pg::entry([&] { before_commit_or_prepare(event); });
}

void at_subtransaction_event(SubXactEvent event, SubTransactionId, SubTransactionId, void *)
{
    if (unpublished != nullptr && event == SUBXACT_EVENT_COMMIT_SUB)
        unpublished->release(GetCurrentTransactionNestLevel());
    else if (unpublished != nullptr && event == SUBXACT_EVENT_ABORT_SUB)
        unpublished->roll_back(GetCurrentTransactionNestLevel());
}

// A field may have been appended since the topic was described.
bool has_all_fields(const client::Topic &topic, const Source &source)
{
    return std::ranges::all_of(source.columns, [&](const SourceColumn &column) {
        return column.origin != Origin::Field || topic.schema->find(pg::to_utf8(column.field));
    });
}

} // namespace

std::shared_ptr<Destination> open_destination(const Source &source, client::PublishOptions options)
{
    const auto held = held_destinations();
    const auto known = std::find_if(held.rbegin(), held.rend(), [&](const auto &destination) {
        return same_name(destination->ref, source.topic) && destination->options == options &&
               destination->client.settings() == source.settings;
    });
    if (known != held.rend() && has_all_fields((*known)->topic, source))
        return *known;
    client::Client client = pg::open_client(source.settings);
    client::Topic topic = pg::await(client.describe(source.topic));
    return std::make_shared<Destination>(std::move(client), source.topic, std::move(topic),
                                         options);
}

const client::Topic &topic_of(const Destination &destination)
{
    return destination.topic;
}

void publish_at_commit(const std::shared_ptr<Destination> &destination,
                       const client::OutgoingRecord &record)
{
    if (too_late)
        throw pg::Error(ERRCODE_INVALID_TRANSACTION_STATE,
                        fmt::format("cannot publish to topic {} while the transaction is ending",
                                    topic_label(destination->ref)));
    destination->checker.check(record);
    if (record.shard && !destination->active_shards.contains(*record.shard))
        destination->active_shards = pg::await(
            client::await_active_shard(destination->client, destination->ref, *record.shard));
    if (unpublished == nullptr)
        unpublished = new UnpublishedRows;
    unpublished->add(destination, record);
}

bool holds_unpublished_rows()
{
    return !held_destinations().empty();
}

void refuse_if_unpublished(const char *action, const Source &source)
{
    if (std::ranges::any_of(held_destinations(),
                            [&](const auto &held) { return same_name(held->ref, source.topic); }))
        refuse_if_unpublished(action, source,
                              pg::await(pg::open_client(source.settings).describe(source.topic)));
}

void refuse_if_unpublished(const char *action, const Source &source, const client::Topic &topic)
{
    const auto is_for_topic = [&](const auto &held) {
        return leads_to(*held, source.topic, topic);
    };
    if (IsParallelWorker() ? leader_holds_rows(source.topic, topic)
                           : std::ranges::any_of(held_destinations(), is_for_topic))
        throw pg::Error(
            ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            fmt::format("cannot {} topic {} while this transaction has unpublished rows for it",
                        action, topic_label(source.topic)))
            .detail("Rows are published when their transaction commits.")
            .hint(fmt::format("Commit first, or {} the topic before you insert into it.", action));
}

void install_publishing_callbacks()
{
    RegisterXactCallback(at_transaction_event, nullptr);
    RegisterSubXactCallback(at_subtransaction_event, nullptr);
}

} // namespace datahub::fdw
