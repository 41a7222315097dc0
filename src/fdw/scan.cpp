// One foreign scan in one process, and the callbacks through which the executor drives it.
#include <array>
#include <atomic>
#include <map>

#include "datahub_fdw/fdw/handler.hpp"
#include "datahub_fdw/fdw/plan.hpp"
#include "datahub_fdw/fdw/readers.hpp"
#include "datahub_fdw/fdw/seek.hpp"
#include "datahub_fdw/fdw/unpublished.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/source/options.hpp"

extern "C" {
#include "access/parallel.h"
#include "executor/tuptable.h"
#include "nodes/value.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"
}

namespace datahub::fdw {
namespace {

// This is the most shards that a topic can have, so a longer list would save no request.
constexpr int64_t most_shards = 512;
// Reading this many unwanted sequences is cheaper than the two requests of another seek.
constexpr uint64_t bridged_sequences = 1000;

ForeignScan &plan_of(ForeignScanState *node)
{
    return *castNode(ForeignScan, node->ss.ps.plan);
}

// What a shard held when the scan began. Only shards with records have one.
struct CutOff {
    int shard;
    Interval sequences;
    Interval times;
    // Until some of the shard is read, sequences.low may move up past records that expire.
    bool settled = false;
};

// What a scan has cost.
enum ScanCounter { Requests, Bytes, Retries, Records, MicrosecondsWaited };
using ScanCounters = std::array<uint64_t, MicrosecondsWaited + 1>;

// In dynamic shared memory, followed by the cut-offs.
struct SharedScan {
    using Counter = std::atomic<uint64_t>;
    static_assert(Counter::is_always_lock_free);

    Counter claimed;
    std::array<Counter, std::tuple_size_v<ScanCounters>> counters;
    int64_t topic_create_time;
    size_t processes;
    size_t shards;

    CutOff *cut_offs() { return reinterpret_cast<CutOff *>(this + 1); }
};

class Scan {
public:
    Scan(ForeignScanState *node, Source source);

    // Fixes the cut-offs, which then hold for every rescan.
    void survey();
    // Stores the next row, or leaves the slot empty.
    void next_row(TupleTableSlot *slot);
    void restart();

    // The processes of a parallel scan use the leader's cut-offs, and take shards as they go.
    size_t shared_size() const;
    void share(void *memory, int workers);
    void join(void *memory);
    void restart_shared();
    // Must be called before the shared memory is detached.
    void leave();

    // Includes the counters of the parallel workers that have finished.
    ScanCounters counters() const;
    client::Protocol protocol() const
    {
        return ranges_ ? ranges_->protocol() : client::Protocol::Auto;
    }

private:
    // The sequences that match an interval of system times in one shard.
    struct TimeSeek {
        Interval times;
        Interval sequences;
    };

    void bind(const client::Topic &topic);
    std::optional<std::vector<int>> named_shards();
    void start();
    bool next_page();
    const client::Record *next_record();
    std::span<CutOff> cut_offs();
    std::span<CutOff> claim_shards();
    void seek_times(std::span<const CutOff> shards);
    void add_ranges(CutOff &shard);
    void report_to_leader();

    ForeignScanState *node_;
    Source source_;
    client::Client client_;
    Seek seek_;
    std::vector<CutOff> cut_offs_;
    int64_t topic_create_time_ = 0;
    std::optional<RowReader> rows_;
    std::optional<RangeReader> ranges_;
    // By shard. They are kept so that a rescan asks for the same records.
    std::map<int, TimeSeek> time_seeks_;

    bool started_ = false;
    size_t claimed_ = 0;
    client::PagePtr page_;
    std::span<const client::Record> unread_;
    std::map<int, Intervals> wanted_sequences_; // by shard; a range may bridge others
    const Intervals *wanted_in_page_ = nullptr;

    SharedScan *shared_ = nullptr;
    uint64_t records_ = 0;
    Stopwatch::Clock::duration waited_{};
    ScanCounters of_workers_{}; // in the leader
    ScanCounters reported_{};   // in a worker
};

Scan::Scan(ForeignScanState *node, Source source)
    : node_(node), source_(std::move(source)), client_(pg::open_client(source_.settings)),
      seek_(plan_of(node).fdw_exprs, source_, node)
{
    if (const int records = intVal(list_nth(plan_of(node).fdw_private, ExpectedRecords));
        records > 0)
        source_.read_options.expected_rows = records;
}

std::optional<std::vector<int>> Scan::named_shards()
{
    seek_.evaluate(false);
    std::vector<int> shards;
    for (const Interval &ids : intersect(seek_.allowed(Origin::Shard), {{0, INT_MAX}})) {
        if (std::ssize(shards) + ids.high - ids.low >= most_shards)
            return std::nullopt;
        for (int64_t id = ids.low; id <= ids.high; ++id)
            shards.push_back(static_cast<int>(id));
    }
    return shards;
}

void Scan::survey()
{
    const std::optional<std::vector<int>> shards = named_shards();
    const Stopwatch stopwatch(waited_);
    const client::TopicSurvey found = pg::await(client_.survey(source_.topic, shards));
    refuse_if_unpublished("read", source_, found.topic);
    for (const client::ShardExtent &extent : found.shards)
        if (extent.oldest_sequence < extent.end_sequence)
            cut_offs_.push_back({extent.shard.id,
                                 {extent.oldest_sequence, extent.end_sequence - 1},
                                 {extent.oldest_time.value_or(Interval().low),
                                  extent.latest_time.value_or(Interval().high)}});
    topic_create_time_ = found.topic.create_time;
    bind(found.topic);
}

void Scan::bind(const client::Topic &topic)
{
    const auto *columns =
        static_cast<const List *>(list_nth(plan_of(node_).fdw_private, UsedColumns));
    std::vector<AttrNumber> used(list_length(columns));
    for (int i = 0; i < list_length(columns); ++i)
        used[i] = static_cast<AttrNumber>(list_nth_int(columns, i));

    const pg::UseMemory memory(node_->ss.ps.state->es_query_cxt);
    rows_.emplace(source_, topic, used);
    source_.read_options.wanted_fields = rows_->wanted_fields();
    ranges_.emplace(client::TopicReader(client_, source_.topic, topic, source_.read_options));
}

void Scan::start()
{
    if (!rows_ && shared_ == nullptr) {
        survey();
    } else if (!rows_) {
        const Stopwatch stopwatch(waited_);
        client::Topic topic = pg::await(client_.describe(source_.topic));
        if (topic.create_time != topic_create_time_)
            throw client::Error(
                client::ErrorKind::TopicRecreated,
                fmt::format("topic {} was recreated during the scan", topic_label(source_.topic)),
                {}, "Run the query again.");
        bind(topic);
    }
    seek_.evaluate(true);

    // No process takes more than its share at once, as the others may not have started yet.
    const size_t widest = shared_ != nullptr
                              ? (cut_offs_.size() + shared_->processes - 1) / shared_->processes
                              : RangeReader::max_width;
    ranges_->restart(source_.read_options.expected_rows ? 1 : widest, widest);
    started_ = true;
}

// Only the process that has claimed a shard uses its cut-off, which the next one must see changed.
std::span<CutOff> Scan::cut_offs()
{
    return {shared_ != nullptr ? shared_->cut_offs() : cut_offs_.data(), cut_offs_.size()};
}

std::span<CutOff> Scan::claim_shards()
{
    // Taking all at once lets their seeks overlap.
    const bool sparing = shared_ != nullptr || source_.read_options.expected_rows;
    const size_t count = sparing ? ranges_->room() : cut_offs_.size();
    const size_t first = shared_ != nullptr ? shared_->claimed.fetch_add(count) : claimed_;
    claimed_ = std::min(first + count, cut_offs_.size());
    return cut_offs().first(claimed_).subspan(std::min(first, claimed_));
}

// Brings time_seeks_ up to date for the shards.
void Scan::seek_times(std::span<const CutOff> shards)
{
    struct Pending {
        int shard;
        TimeSeek seek;
        client::Future<int64_t> first{};
        client::Future<int64_t> beyond{};
    };
    std::vector<Pending> pending;
    for (const CutOff &cut_off : shards) {
        const Intervals times =
            intersect(seek_.allowed(Origin::SystemTime, cut_off.shard), {cut_off.times});
        if (times.empty() || cut_off.sequences.low > cut_off.sequences.high) {
            time_seeks_.erase(cut_off.shard);
            continue;
        }
        const Interval span{times.front().low, times.back().high};
        const auto known = time_seeks_.find(cut_off.shard);
        if (known != time_seeks_.end() && known->second.times == span)
            continue;
        Pending &next = pending.emplace_back(Pending{cut_off.shard, {span, Interval()}});
        if (span.low > cut_off.times.low)
            next.first = client_.sequence_at(source_.topic, cut_off.shard, span.low);
        if (span.high < cut_off.times.high)
            next.beyond = client_.sequence_at(source_.topic, cut_off.shard, span.high + 1);
    }
    for (Pending &each : pending) {
        if (each.first.valid())
            each.seek.sequences.low = pg::await(std::move(each.first));
        if (each.beyond.valid())
            each.seek.sequences.high = pg::await(std::move(each.beyond)) - 1;
        time_seeks_[each.shard] = each.seek;
    }
}

void Scan::add_ranges(CutOff &shard)
{
    const auto timely = time_seeks_.find(shard.shard);
    if (timely == time_seeks_.end())
        return;
    const auto [oldest, newest] = shard.sequences;
    const Interval sought = timely->second.sequences;
    const Intervals allowed = seek_.allowed(Origin::Sequence, shard.shard);
    Intervals &wanted = wanted_sequences_[shard.shard];
    // Never less than the oldest record: only reading shows that the topic is still the same.
    const Interval span{std::max(sought.low, oldest), std::clamp(sought.high, oldest, newest)};
    wanted = intersect(allowed, unite({span}));

    // A seek by time silently skips expired records. That the sequence before its result
    // can still be read proves that it skipped none.
    Intervals to_read = wanted;
    const bool start_sought = timely->second.times.low > shard.times.low;
    if (start_sought) {
        const int64_t witness = std::clamp(span.low - 1, oldest, newest);
        if (!intersect(allowed, {{oldest, witness}}).empty())
            to_read.push_back({witness, witness});
    }
    for (const Interval &sequences : unite(std::move(to_read), bridged_sequences))
        ranges_->add({.shard = shard.shard,
                      .from = sequences.low,
                      .until = sequences.high + 1,
                      .or_oldest = sequences.low == oldest && !start_sought && !shard.settled,
                      .began_at = &shard.sequences.low});
}

bool Scan::next_page()
{
    page_ = nullptr;
    if (!started_)
        start();

    const Stopwatch stopwatch(waited_);
    while (page_ == nullptr) {
        pg::check_for_interrupts();
        while (ranges_->room() > 0 && claimed_ < cut_offs_.size()) {
            const std::span<CutOff> shards = claim_shards();
            seek_times(shards);
            for (CutOff &shard : shards)
                add_ranges(shard);
        }
        if (ranges_->done())
            return false;
        page_ = ranges_->next_page();
    }
    std::ranges::find(cut_offs(), page_->shard, &CutOff::shard)->settled = true;
    wanted_in_page_ = &wanted_sequences_.at(page_->shard);
    const auto is_witness = [&](const client::Record &record) {
        return wanted_in_page_->empty() || record.sequence < wanted_in_page_->front().low;
    };
    unread_ = {std::ranges::find_if_not(page_->records(), is_witness), page_->records().end()};
    records_ += unread_.size();
    return true;
}

// What the seek conditions exclude is never converted, so they can step over a bad record.
const client::Record *Scan::next_record()
{
    while (!unread_.empty() || next_page()) {
        if (unread_.empty()) // the page held only a witness
            continue;
        const client::Record &record = unread_.front();
        unread_ = unread_.subspan(1);
        if (contains(*wanted_in_page_, record.sequence))
            return &record;
    }
    return nullptr;
}

void Scan::next_row(TupleTableSlot *slot)
{
    ExecClearTuple(slot);
    const client::Record *record = next_record();
    if (record == nullptr) {
        report_to_leader();
        return;
    }
    std::fill_n(slot->tts_isnull, slot->tts_tupleDescriptor->natts, true);
    rows_->read(*page_, *record, slot->tts_values, slot->tts_isnull);
    ExecStoreVirtualTuple(slot);
}

void Scan::restart()
{
    started_ = false;
    claimed_ = 0;
    unread_ = {};
    page_ = nullptr;
    if (ranges_)
        ranges_->restart();
}

size_t Scan::shared_size() const
{
    return sizeof(SharedScan) + cut_offs_.size() * sizeof(CutOff);
}

void Scan::share(void *memory, int workers)
{
    shared_ = new (memory) SharedScan{};
    shared_->topic_create_time = topic_create_time_;
    shared_->processes = workers + 1;
    shared_->shards = cut_offs_.size();
    std::ranges::copy(cut_offs_, shared_->cut_offs());
}

void Scan::join(void *memory)
{
    shared_ = static_cast<SharedScan *>(memory);
    topic_create_time_ = shared_->topic_create_time;
    cut_offs_.assign(shared_->cut_offs(), shared_->cut_offs() + shared_->shards);
}

void Scan::restart_shared()
{
    shared_->claimed = 0;
}

// It is also called after the last row, since the leader may finish before this worker does.
void Scan::report_to_leader()
{
    if (shared_ == nullptr || !IsParallelWorker())
        return;
    const ScanCounters now = counters();
    for (size_t i = 0; i < now.size(); ++i)
        shared_->counters[i] += now[i] - reported_[i];
    reported_ = now;
}

void Scan::leave()
{
    report_to_leader();
    if (shared_ != nullptr && !IsParallelWorker())
        for (size_t i = 0; i < of_workers_.size(); ++i)
            of_workers_[i] += shared_->counters[i];
    shared_ = nullptr;
}

ScanCounters Scan::counters() const
{
    const client::Stats network = client_.stats();
    ScanCounters sum = of_workers_;
    sum[Requests] += network.requests;
    sum[Bytes] += network.bytes;
    sum[Retries] += network.retries;
    sum[Records] += records_;
    sum[MicrosecondsWaited] +=
        std::chrono::duration_cast<std::chrono::microseconds>(waited_).count();
    return sum;
}

// The callbacks through which the executor and EXPLAIN use a Scan.

Scan &scan_of(ForeignScanState *node)
{
    return *static_cast<Scan *>(node->fdw_state);
}

Oid table_of(const ForeignScanState *node)
{
    return RelationGetRelid(node->ss.ss_currentRelation);
}

void begin(ForeignScanState *node, int flags)
{
    if ((flags & EXEC_FLAG_EXPLAIN_ONLY) != 0)
        return;
    pg::entry([&] {
        node->fdw_state = pg::make_in<Scan>(node->ss.ps.state->es_query_cxt, node,
                                            load_source(table_of(node), pg::scanning_user(node)));
        // A worker gets the leader's cut-offs, and the recheck of a locked row reads nothing.
        const bool worker = node->ss.ps.plan->parallel_aware && IsParallelWorker();
        if (!worker && node->ss.ps.state->es_epq_active == nullptr)
            scan_of(node).survey();
    });
}

TupleTableSlot *iterate(ForeignScanState *node)
{
    pg::entry([&] { scan_of(node).next_row(node->ss.ss_ScanTupleSlot); });
    return node->ss.ss_ScanTupleSlot;
}

// It is also called at the end, to stop reading ahead. The query's memory context frees the Scan.
void restart(ForeignScanState *node)
{
    if (node->fdw_state != nullptr)
        pg::entry([&] { scan_of(node).restart(); });
}

void explain_costs(const Scan &scan, ExplainState *explain)
{
    const ScanCounters counters = scan.counters();
    const std::string protocol = keyword_name("protocol", static_cast<size_t>(scan.protocol()));
    pg::call([&] {
        ExplainPropertyText("Protocol", protocol.c_str(), explain);
        ExplainPropertyUInteger("Requests", nullptr, counters[Requests], explain);
        ExplainPropertyUInteger("Bytes", nullptr, counters[Bytes], explain);
        ExplainPropertyUInteger("Retries", nullptr, counters[Retries], explain);
        ExplainPropertyUInteger("Records Read", nullptr, counters[Records], explain);
        ExplainPropertyFloat("Time Waited", "ms",
                             static_cast<double>(counters[MicrosecondsWaited]) / 1000, 3, explain);
    });
}

void explain_scan(ForeignScanState *node, ExplainState *explain)
{
    pg::entry([&] {
        const client::TopicRef topic = load_source_definition(table_of(node)).topic;
        const std::string name = topic.project + "." + topic.topic;
        pg::call([&] { ExplainPropertyText("Topic", name.c_str(), explain); });

        if (List *conditions = castNode(ForeignScan, node->ss.ps.plan)->fdw_exprs) {
            const std::string seek = describe_seek(
                conditions, pg::call([&] {
                    return set_deparse_context_plan(explain->deparse_cxt, node->ss.ps.plan, NIL);
                }));
            pg::call([&] { ExplainPropertyText("Seek", seek.c_str(), explain); });
        }
        if (explain->analyze && node->fdw_state != nullptr)
            explain_costs(scan_of(node), explain);
    });
}

} // namespace

void add_scanning(FdwRoutine &routine)
{
    routine.BeginForeignScan = begin;
    routine.IterateForeignScan = iterate;
    routine.ReScanForeignScan = restart;
    routine.EndForeignScan = restart;
    routine.ExplainForeignScan = explain_scan;

    routine.EstimateDSMForeignScan = [](ForeignScanState *node, ParallelContext *) {
        return scan_of(node).shared_size();
    };
    routine.InitializeDSMForeignScan = [](ForeignScanState *node, ParallelContext *context,
                                          void *memory) {
        scan_of(node).share(memory, context->nworkers);
    };
    routine.ReInitializeDSMForeignScan = [](ForeignScanState *node, ParallelContext *, void *) {
        scan_of(node).restart_shared();
    };
    routine.InitializeWorkerForeignScan = [](ForeignScanState *node, shm_toc *, void *memory) {
        pg::entry([&] { scan_of(node).join(memory); });
    };
    routine.ShutdownForeignScan = [](ForeignScanState *node) {
        if (node->fdw_state != nullptr)
            pg::entry([&] { scan_of(node).leave(); });
    };
}

} // namespace datahub::fdw
