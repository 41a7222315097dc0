#include <set>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/run/start.hpp"

extern "C" {
#include "utils/builtins.h"
#include "utils/timestamp.h"
}

namespace datahub::sync {
namespace {

constexpr int64 milliseconds_per_day = int64{SECS_PER_DAY} * 1000;
// Someone who writes now() means now, though the clocks differ a little.
constexpr int64 clock_tolerance = 60'000;

// To PostgreSQL, UTC+8 is west of Greenwich and CST is in America. Records would be skipped.
void refuse_misleading_zone(const std::string &text)
{
    std::string squeezed = client::to_lower(text);
    std::erase(squeezed, ' ');
    for (const char *zone : {"utc+", "utc-", "gmt+", "gmt-", "cst"})
        if (squeezed.find(zone) != std::string::npos)
            throw pg::Error(ERRCODE_INVALID_DATETIME_FORMAT,
                            "the time zone in " + pg::quoted(text) + " is ambiguous")
                .detail("PostgreSQL would take UTC+8 as west of Greenwich, and CST as American.");
}

TimestampTz parse_time(std::string text)
{
    // PostgreSQL reads 20240131235959 only with a space after the date.
    constexpr size_t date_digits = 8;
    if (text.size() == 14 && text.find_first_not_of("0123456789") == std::string::npos)
        text.insert(date_digits, " ");

    TimestampTz time = 0;
    pg::with_settings({{"datestyle", "ISO, YMD"}}, [&] {
        time = DatumGetTimestampTz(pg::call([&] {
            return DirectFunctionCall3(timestamptz_in, CStringGetDatum(text.c_str()),
                                       ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
        }));
    });
    return time;
}

} // namespace

StartAt parse_start_at(const std::string &text)
{
    const std::string word = pg::keyword(text);
    if (word == "oldest" || word == "latest" || word == "now")
        return {word == "oldest" ? StartAt::Kind::Oldest : StartAt::Kind::Latest};
    try {
        refuse_misleading_zone(text);
        return start_at_time(parse_time(std::string(client::trim(text))));
    } catch (pg::Error &error) {
        error.hint("Give 'oldest', 'latest', or a time such as '2024-01-31 23:59:59+08'.");
        throw;
    }
}

StartAt start_at_time(TimestampTz time)
{
    if (TIMESTAMP_NOT_FINITE(time))
        return {TIMESTAMP_IS_NOBEGIN(time) ? StartAt::Kind::Oldest : StartAt::Kind::Latest};
    // Rounded up: a record of the millisecond that has begun lies before the time.
    const int64 since_2000 = time / 1000 + (time % 1000 > 0 ? 1 : 0);
    return {StartAt::Kind::Time,
            since_2000 + (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * milliseconds_per_day};
}

StartSearch::StartSearch(const client::Client &client, const client::TopicRef &topic,
                         const client::TopicSurvey &survey, StartAt start)
    : survey_(survey), start_(start)
{
    if (start.kind != StartAt::Kind::Time)
        return;
    const int64 here = start_at_time(GetCurrentTimestamp()).time;
    const int64 now = client.server_time_ms().value_or(here);
    if (start.time > std::max(here, now) + clock_tolerance)
        throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE, "start_at lies in the future")
            .detail("Starting now would apply records from before that time.")
            .hint("Check its time zone, or use 'latest'.");

    beyond_retention_ = start.time < now - survey.topic.lifecycle_days * milliseconds_per_day;
    for (const client::ShardExtent &extent : survey.shards)
        seeks_.push_back(client.sequence_at(topic, extent.shard.id, start.time));
}

bool StartSearch::ready() const
{
    return std::ranges::all_of(seeks_, &client::Future<int64_t>::ready);
}

std::vector<ShardPosition> StartSearch::take_positions(Expired expired)
{
    const bool is_gap = beyond_retention_ && expired == Expired::AreAGap;
    std::vector<ShardPosition> positions;
    for (size_t i = 0; i < survey_.shards.size(); i++) {
        const client::ShardExtent &extent = survey_.shards[i];
        int64 sequence =
            start_.kind == StartAt::Kind::Latest ? extent.end_sequence : extent.oldest_sequence;
        if (start_.kind == StartAt::Kind::Time)
            sequence = seeks_[i].get();
        if (is_gap && sequence <= extent.oldest_sequence)
            sequence = 0;
        ShardPosition &position = positions.emplace_back();
        position.shard = extent.shard.id;
        position.next.sequence = sequence;
        position.floats = (start_.kind == StartAt::Kind::Oldest || beyond_retention_) &&
                          sequence > 0 && sequence == extent.oldest_sequence &&
                          sequence < extent.end_sequence;
    }
    for (const int parent : expired_parents(survey_)) {
        ShardPosition &position = positions.emplace_back();
        position.shard = parent;
        position.finished = !is_gap;
    }
    return positions;
}

bool StartSearch::misses_history() const
{
    return (start_.kind == StartAt::Kind::Oldest || beyond_retention_) &&
           (!expired_parents(survey_).empty() ||
            std::ranges::any_of(survey_.shards, [](const client::ShardExtent &extent) {
                return extent.oldest_sequence > 0;
            }));
}

std::vector<int> expired_parents(const client::TopicSurvey &survey)
{
    std::set<int> parents;
    for (const client::ShardExtent &extent : survey.shards)
        parents.insert(extent.shard.parents.begin(), extent.shard.parents.end());
    for (const client::ShardExtent &extent : survey.shards)
        parents.erase(extent.shard.id);
    return {parents.begin(), parents.end()};
}

} // namespace datahub::sync
