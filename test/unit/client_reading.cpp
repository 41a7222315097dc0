// Surveys and feeds against the emulator, under its faults and each of its readings.
#include "client_emulator.hpp"
#include "datahub_fdw/client/limits.hpp"

namespace datahub::client::test {
namespace {

using Reader = WithEmulator;
using Rows = std::vector<Values>;

constexpr const char *shared = R"("shared_sequence":true)";

void extend(Rows &rows, const Rows &more)
{
    rows.insert(rows.end(), more.begin(), more.end());
}

std::pair<int64_t, int64_t> range_of(const ShardExtent &extent)
{
    return {extent.oldest_sequence, extent.end_sequence};
}

TEST_F(Reader, EveryFormatCodecAndReadingGivesTheSameRows)
{
    options_.fetch_size = 4;
    for (const char *reading :
         {"", R"("batch_version":"0","batch_codec":"zlib_as_3")", R"("batch_codec":"zstd")",
          R"("batch_codec":"zlib","batch_header_bytes":36,"batch_checksum":false)",
          R"("batch_codec":"none","batch_header_bytes":64,"batch_needs_new_client":true)",
          R"("batch_limit":"records","pages_split_sequences":false,"latest_fields":"absent")",
          R"("latest_fields":"unknown","seek_past_newest":false,"empty_latest":-1)",
          R"("zstd":false,"type_case":"lower","shard_order":"descending","error_status":500)"}) {
        SCOPED_TRACE(reading);
        reset(reading);
        create_topic(3);
        std::map<int, Rows> expected;
        expected[0] = add(0, 9, shared);
        extend(expected[0], add(0, 5));
        extend(expected[0], add(0, 6, shared));
        expected[2] = add(2, 1);
        for (const Protocol protocol : {Protocol::Json, Protocol::Protobuf, Protocol::Batch}) {
            for (const Compression codec :
                 {Compression::None, Compression::Lz4, Compression::Zstd, Compression::Deflate}) {
                options_.protocol = protocol;
                options_.compression = codec;
                EXPECT_EQ(scan(), expected);
            }
        }
    }
}

TEST_F(Reader, AutoChoosesTheFormat)
{
    const auto format_used = [&](const std::string &settings, const std::string &topic) {
        reset(settings);
        create_topic(1, topic);
        const Rows rows = add(0, 3);
        EXPECT_EQ(scan()[0], rows);
        return requests("read").back()["format"].text;
    };
    EXPECT_EQ(format_used("", ""), "protobuf");
    EXPECT_EQ(format_used(R"("wrong_format":"refuse")", as_batches), "batch");
    EXPECT_EQ(format_used("", R"("EnableSchemaRegistry":true)"), "batch");
    EXPECT_EQ(format_used(R"("binary_formats":"malformed_record","record_sequences":false)", ""),
              "json");
    EXPECT_EQ(format_used(R"("binary_formats":"parse_failed","topic_extras":false)", ""), "json");
    options_.protocol = Protocol::Protobuf;
    EXPECT_EQ(drain(*open(0)).failure(), ErrorKind::Rejected);
}

TEST_F(Reader, FaultsLoseAndRepeatNothing)
{
    options_.fetch_size = 7;
    for (const Protocol protocol : {Protocol::Json, Protocol::Protobuf, Protocol::Batch}) {
        reset();
        create_topic();
        Rows rows;
        for (int i = 0; i < 30; ++i)
            extend(rows, add(0, 1 + i % 5, shared));
        int skip = 1;
        const auto once = [&](const char *kind, const std::string &members = "") {
            fault(kind, members + R"("action":"read","times":1,"skip":)" + std::to_string(skip));
            skip += 2;
        };
        for (const char *kind : {"throttle", "reply", "drop", "cut", "truncate", "corrupt"})
            once(kind);
        once("corrupt", R"("layer":"batch",)");
        once("error", R"("code":"InvalidCursor",)");
        once("error", R"("code":"InvalidShardOperation",)");
        once("error", R"("code":"NoSuchShard",)");
        once("short_page", R"("records":0,)");
        fault("short_page", R"("action":"read","records":1,"probability":0.9,"seed":1)");
        options_.protocol = protocol;
        const uint64_t retries = client_.stats().retries;
        EXPECT_EQ(scan()[0], rows);
        EXPECT_GE(client_.stats().retries - retries, 4U);
    }
}

TEST_F(Reader, TheSurveyIsRightUnderEachReading)
{
    for (
        const char *reading :
        {"", R"("empty_latest":-1,"expired_sequence":"last")", R"("expired_sequence":"zero")",
         R"("expired_sequence":"minus_one","latest_fields":"absent")",
         R"("seek_past_newest":false,"seek_error":"InvalidParameter","expired_sequence":"last")"}) {
        SCOPED_TRACE(reading);
        reset(reading);
        create_topic(4);
        add(1, 1);
        add(2, 5);
        add(3, 5);
        on_topic("expire", R"("shard":2)");
        on_topic("expire", R"("shard":3,"before":4)");
        const TopicSurvey survey = await(client_.survey(ref_));
        std::vector<std::pair<int64_t, int64_t>> ranges;
        for (const ShardExtent &extent : survey.shards) {
            ranges.push_back(range_of(extent));
            EXPECT_EQ(extent.latest_time.has_value(), extent.end_sequence > extent.oldest_sequence);
            EXPECT_EQ(await(client_.sequence_at(ref_, extent.shard.id, INT64_MIN)),
                      ranges.back().first);
            EXPECT_EQ(await(client_.sequence_at(ref_, extent.shard.id, INT64_MAX)),
                      ranges.back().second);
            const auto feed = open(extent.shard.id, {extent.end_sequence, 0});
            EXPECT_FALSE(drain(*feed).error);
            const Rows added = add(extent.shard.id, 1);
            feed->hurry();
            EXPECT_EQ(drain(*feed).rows, added);
        }
        EXPECT_EQ(ranges, (decltype(ranges){{0, 0}, {0, 1}, {5, 5}, {4, 5}}));
    }
}

TEST_F(Reader, ExpiryIsAGapUnderEachReading)
{
    for (const std::string reading : {"next", "last", "zero", "minus_one"}) {
        SCOPED_TRACE(reading);
        reset(R"("expired_sequence":")" + reading + '"');
        create_topic();
        add(0, 5);
        const auto running = open(0);
        EXPECT_EQ(drain(*running).rows.size(), 5U);
        add(0, 2);
        on_topic("expire");
        running->hurry();
        EXPECT_EQ(drain(*running).error.value().oldest_sequence(), 7);
        for (const int64_t from : {0, 6})
            EXPECT_EQ(drain(*open(0, {from, 0})).error.value().oldest_sequence(), 7);
        EXPECT_EQ(drain(*open(0, {8, 0})).failure(), ErrorKind::PastEnd);
    }
}

TEST_F(Reader, TimesBecomeSequences)
{
    create_topic();
    control("clock", R"("frozen":true)");
    for (int i = 0; i < 3; ++i) {
        add(0, 2);
        control("clock", R"("advance":1000)");
    }
    const int64_t first = await(client_.survey(ref_)).shards[0].oldest_time.value();
    const auto at = [&](int64_t offset) {
        return await(client_.sequence_at(ref_, 0, first + offset));
    };
    EXPECT_EQ(at(0), 0);
    EXPECT_EQ(at(1), 2);
    EXPECT_EQ(at(2000), 4);
    EXPECT_EQ(at(2001), 6);
    EXPECT_EQ(at(9000), 6);
}

TEST_F(Reader, AClosingShardIsWaitedForAndReadToItsEnd)
{
    for (const std::string code :
         {"InvalidShardOperation", "ShardNotReady", "InternalServerError"}) {
        SCOPED_TRACE(code);
        reset(R"("hold_shards":true,"unavailable_error":")" + code + '"');
        create_topic();
        const auto feed = open(0);
        drain(*feed);
        const Rows rows = add(0, 3);
        await(client_.split_shard(ref_, 0));
        feed->hurry();
        auto survey = client_.survey(ref_);
        poll_until([] { return requests("read").size() >= 3; });
        EXPECT_FALSE(survey.ready());
        EXPECT_EQ(feed->state(), FeedState::Fetching);
        on_topic("settle");
        EXPECT_EQ(drain(*feed).rows, rows);
        EXPECT_TRUE(feed->shard_closed());
        EXPECT_EQ(await(std::move(survey)).shards.size(), 3U);
        for (const Position end : {Position{2, 1}, Position{3, 0}}) {
            const auto again = open(0, end);
            EXPECT_FALSE(drain(*again).error);
            EXPECT_EQ(again->state(), FeedState::Ended);
        }
    }
}

TEST_F(Reader, TheWaitForAShardEnds)
{
    create_topic(2);
    on_topic("shard", R"("shard":0,"state":"INACTIVE")");
    EXPECT_EQ(await(client_.survey(ref_, std::vector{1})).shards.size(), 1U);
    settings_.request_timeout = 500ms;
    client_ = Client(settings_);
    const Error error = error_of(client_.survey(ref_));
    EXPECT_EQ(error.kind(), ErrorKind::ShardUnavailable);
    EXPECT_TRUE(error.passing());
    EXPECT_EQ(drain(*open(0)).failure(), ErrorKind::ShardUnavailable);
    EXPECT_EQ(drain(*open(7)).failure(), ErrorKind::NoSuchShard);
}

TEST_F(Reader, AFollowerSeesNewRecordsAndNewFields)
{
    options_.follow = true;
    for (const char *kind : {"", as_batches, R"("EnableSchemaRegistry":true)"}) {
        reset();
        create_topic(1, kind);
        const auto feed = open(0);
        EXPECT_TRUE(drain(*feed).rows.empty());
        const Rows first = add(0, 2);
        EXPECT_EQ(drain(*feed, 2).rows, first);
        on_topic("expire_cursors");
        await(client_.append_field(ref_, field("added", FieldType::Integer)));
        on_topic("publish", R"("records":[{"values":["7","n","8"]}])");
        const Reading reading = drain(*feed, 1);
        EXPECT_THAT(reading.rows, ElementsAre(Values{"7", "n", "8"}));
        EXPECT_EQ(reading.schema->find("ADDED"), 2U);
        EXPECT_EQ(feed->end_sequence(), 3);
    }
}

TEST_F(Reader, ATopicCreatedAnewIsNoticed)
{
    for (const std::string outlive : {"false", "true"}) {
        reset(R"("cursors_outlive_topic":)" + outlive);
        create_topic();
        add(0, 3);
        const auto feed = open(0);
        drain(*feed);
        await(client_.drop_topic(ref_));
        create_topic();
        add(0, 5);
        feed->hurry();
        const Reading reading = drain(*feed);
        EXPECT_EQ(reading.failure(), ErrorKind::TopicRecreated) << outlive;
        EXPECT_TRUE(reading.rows.empty());
    }
}

TEST_F(Reader, ASmallLimitReadsLittle)
{
    create_topic();
    add(0, 3000);
    options_.expected_rows = 5;
    options_.subscription_id = " sub-1\n";
    const auto feed = open(0, {}, 3000);
    wait_until([&] { return feed->state() == FeedState::Ready; });
    const std::vector<Json> reads = requests("read");
    ASSERT_EQ(reads.size(), 1U);
    EXPECT_EQ(reads[0]["limit"].text, "5");
    EXPECT_EQ(reads[0]["subscription_id"].text, "sub-1");
    EXPECT_EQ(drain(*feed).rows.size(), 3000U);
    EXPECT_LT(requests("read").size(), 10U);
}

TEST_F(Reader, ReadAheadStopsAtTheBudget)
{
    create_topic();
    add(0, 5000, "", std::string(1000, 'x'));
    options_.memory_budget = limits::megabyte;
    const auto feed = open(0, {}, 5000);
    wait_until([&] { return feed->state() == FeedState::Ready; });
    // Gives a feed that ignored the budget the time to show it.
    for (int i = 0; i < 50; ++i)
        await(client_.describe(ref_));
    int64_t records = 0;
    const std::vector<Json> reads = requests("read");
    for (const Json &read : std::span(reads).subspan(1)) // the first is refused as too large
        records += read["records"].integer(0, 1000);
    EXPECT_GT(records, 0);
    EXPECT_LT(records, 1500);
    EXPECT_EQ(drain(*feed).rows.size(), 5000U);
}

TEST_F(Reader, LargeStringsComeInSmallPages)
{
    create_topic();
    Rows rows = add(0, 100);
    extend(rows, add(0, 12, "", std::string(limits::string_bytes, 'x')));
    options_.memory_budget = 8 * limits::megabyte;
    for (const Protocol protocol : {Protocol::Json, Protocol::Protobuf, Protocol::Batch}) {
        options_.protocol = protocol;
        const Reading reading = drain(*open(0));
        EXPECT_TRUE(reading.rows == rows);
        EXPECT_LT(reading.largest_page, 10 * limits::megabyte);
    }
}

TEST_F(Reader, EveryFeedGetsAPageHoweverSmallTheBudget)
{
    create_topic(256);
    std::map<int, Rows> expected;
    for (int shard = 0; shard < 256; ++shard)
        expected[shard] = add(shard, 3);
    options_.memory_budget = 1;
    options_.mark_sequence_ends = true;
    EXPECT_EQ(scan(), expected);
}

} // namespace
} // namespace datahub::client::test
