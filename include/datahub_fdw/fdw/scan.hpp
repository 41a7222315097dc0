// One foreign scan, in one process.
#pragma once

#include <array>
#include <map>

#include "datahub_fdw/fdw/readers.hpp"
#include "datahub_fdw/fdw/seek.hpp"

namespace datahub::fdw {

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

struct SharedScan;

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
    std::map<int, TimeSeek>
        time_seeks_; // by shard; kept so that a rescan asks for the same records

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

} // namespace datahub::fdw
