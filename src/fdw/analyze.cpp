// ANALYZE. A small topic is read whole, and a large one in evenly spaced ranges.
#include <random>

#include "datahub_fdw/fdw/handler.hpp"
#include "datahub_fdw/fdw/readers.hpp"
#include "datahub_fdw/fdw/unpublished.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/pg/wait.hpp"

extern "C" {
#include "access/htup_details.h"
#include "optimizer/plancat.h"
#include "utils/rel.h"
}

namespace datahub::fdw {
namespace {

// As many as a histogram has buckets by default.
constexpr int64_t stretches = 100;

// The owner's mapping, as in postgres_fdw.
Source source_for(Relation table)
{
    return load_source(RelationGetRelid(table), table->rd_rel->relowner);
}

double count_sequences(const client::TopicSurvey &survey)
{
    double count = 0;
    for (const client::ShardExtent &extent : survey.shards)
        count += static_cast<double>(extent.end_sequence - extent.oldest_sequence);
    return count;
}

// Asks the reader for about `wanted` sequences, and returns the exact number.
double choose_ranges(const client::TopicSurvey &survey, int wanted, RangeReader &reader)
{
    const double share = std::min(1.0, wanted / std::max(1.0, count_sequences(survey)));
    const double stretch = std::max(1.0, static_cast<double>(wanted) / stretches);
    double chosen = 0;
    for (const client::ShardExtent &extent : survey.shards) {
        const int64_t size = extent.end_sequence - extent.oldest_sequence;
        if (size <= 0)
            continue;
        const auto taken =
            std::clamp<int64_t>(std::llround(static_cast<double>(size) * share), 1, size);
        const auto pieces =
            taken == size
                ? 1
                : std::max<int64_t>(1, std::llround(static_cast<double>(taken) / stretch));
        const int64_t length = taken / pieces;
        // The last piece ends with the shard, since queries ask mostly for the newest records.
        const int64_t step = pieces > 1 ? (size - length) / (pieces - 1) : 0;
        for (int64_t piece = 0; piece < pieces; ++piece) {
            const int64_t until = extent.end_sequence - piece * step;
            // A sample can do without what expires meanwhile.
            reader.add({.shard = extent.shard.id,
                        .from = until - length,
                        .until = until,
                        .or_oldest = true});
        }
        chosen += static_cast<double>(length * pieces);
    }
    return chosen;
}

// Keeps a uniform sample of the records that it is offered, and converts only those it keeps.
class Reservoir {
public:
    Reservoir(const RowReader &reader, TupleDesc description, std::span<HeapTuple> rows)
        : reader_(&reader), description_(description), rows_(rows)
    {
    }

    void offer(const client::Page &page, const client::Record &record)
    {
        const size_t place = offered_ < rows_.size() ? offered_ : random_() % (offered_ + 1);
        if (place < rows_.size()) {
            if (offered_ >= rows_.size())
                heap_freetuple(rows_[place]);
            rows_[place] = make_row(page, record);
        }
        ++offered_;
    }

    size_t offered() const { return offered_; }
    int kept() const { return static_cast<int>(std::min(offered_, rows_.size())); }

private:
    HeapTuple make_row(const client::Page &page, const client::Record &record)
    {
        std::array<Datum, MaxHeapAttributeNumber> values;
        std::array<bool, MaxHeapAttributeNumber> nulls;
        std::fill_n(nulls.begin(), description_->natts, true);
        scratch_.reset();
        {
            const pg::UseMemory memory(scratch_.get());
            reader_->read(page, record, values.data(), nulls.data());
        }
        return pg::call([&] { return heap_form_tuple(description_, values.data(), nulls.data()); });
    }

    const RowReader *reader_;
    TupleDesc description_;
    std::span<HeapTuple> rows_;
    size_t offered_ = 0;
    pg::ScratchMemory scratch_;
    std::mt19937_64 random_{std::random_device()()};
};

int sample(Relation table, int level, std::span<HeapTuple> rows, double *total)
{
    const Source source = source_for(table);
    const client::Client client = pg::open_client(source.settings);
    const client::TopicSurvey survey = pg::await(client.survey(source.topic));

    std::vector<AttrNumber> columns(source.columns.size());
    std::ranges::transform(source.columns, columns.begin(), &SourceColumn::attnum);
    const RowReader reader(source, survey.topic, columns);
    RangeReader ranges(
        client::TopicReader(client, source.topic, survey.topic, source.read_options));
    const double sequences = choose_ranges(survey, 2 * static_cast<int>(rows.size()), ranges);

    Reservoir reservoir(reader, RelationGetDescr(table), rows);
    while (!ranges.done()) {
        pg::check_for_interrupts();
        if (const client::PagePtr page = ranges.next_page())
            for (const client::Record &record : page->records())
                reservoir.offer(*page, record);
    }

    *total = std::round(static_cast<double>(reservoir.offered()) * count_sequences(survey) /
                        std::max(1.0, sequences));
    pg::call([&] {
        ereport(level,
                errmsg("\"%s\": read %zu records; %d rows in sample, %.0f estimated total rows",
                       source.name.c_str(), reservoir.offered(), reservoir.kept(), *total));
    });
    return reservoir.kept();
}

int acquire_sample(Relation table, int level, HeapTuple *rows, int wanted, double *total,
                   double *dead)
{
    *dead = 0;
    return pg::entry([&] {
        return sample(table, level, {rows, static_cast<size_t>(wanted)}, total);
    });
}

// The planner uses the page count to weigh a partition's sample and to choose parallel scans.
bool begin_analyze(Relation table, AcquireSampleRowsFunc *acquire, BlockNumber *pages)
{
    const double sequences = pg::entry([&] {
        const Source source = source_for(table);
        refuse_if_unpublished("read", source);
        return count_sequences(pg::await(pg::open_client(source.settings).survey(source.topic)));
    });
    const double width = get_rel_data_width(table, nullptr) + SizeofHeapTupleHeader;
    *pages = static_cast<BlockNumber>(std::clamp<double>(sequences * width / BLCKSZ, 1, INT_MAX));
    *acquire = acquire_sample;
    return true;
}

} // namespace

void add_analyzing(FdwRoutine &routine)
{
    routine.AnalyzeForeignTable = begin_analyze;
}

} // namespace datahub::fdw
