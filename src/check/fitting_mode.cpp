#include <map>

#include "datahub_fdw/check/fitting_mode.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/sync/decode/formats.hpp"
#include "datahub_fdw/sync/decode/message_decoder.hpp"

namespace datahub::check {
namespace {

using Votes = std::map<std::string_view, int>;

// Tombstones and heartbeats do not show the format, so one record is not enough.
Votes read_newest(const Source &source, const client::TopicSurvey &survey,
                  const client::ShardExtent &shard, size_t field)
{
    constexpr int64_t sequences = 20;
    client::TopicReader reader(pg::open_client(source.settings), source.topic, survey.topic,
                               source.read_options);
    const auto feed = reader.open(
        shard.shard.id, {std::max(shard.oldest_sequence, shard.end_sequence - sequences), 0},
        shard.end_sequence, {}, true);
    Votes votes;
    for (client::FeedState state = feed->state();
         state == client::FeedState::Fetching || state == client::FeedState::Ready;
         state = feed->state()) {
        if (const client::PagePtr page = feed->take()) {
            for (const client::Record &record : page->records())
                if (record.cell(field).kind == client::CellKind::Text)
                    votes[sync::mode_of_message(record.cell(field).text())]++;
        } else {
            pg::wait_for_news();
        }
    }
    return votes;
}

} // namespace

std::string_view fitting_mode(const Source &source, const client::TopicSurvey &survey,
                              const sync::FormatOptions &options)
{
    if (const sync::Format *flat = sync::format_of_fields(sync::field_names(survey.topic)))
        return flat->mode;
    size_t field = 0;
    try {
        field = message_field(survey.topic, options);
    } catch (const sync::DecodeError &) {
        return "none";
    }
    const auto newest =
        std::ranges::max_element(survey.shards, {}, &client::ShardExtent::latest_time);
    if (newest == survey.shards.end() || newest->oldest_sequence == newest->end_sequence)
        return {};

    Votes votes = read_newest(source, survey, *newest, field);
    votes.erase("");
    // Some of a tool's messages, such as heartbeats, look like plain objects.
    if (votes.size() > 1)
        votes.erase("json");
    return votes.empty() ? "none"
                         : std::ranges::max_element(votes, {}, &Votes::value_type::second)->first;
}

} // namespace datahub::check
