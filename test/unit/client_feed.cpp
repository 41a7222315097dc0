// A feed against scripted replies: what a sound service would never send.
#include <random>

#include "client_server.hpp"
#include "client_support.hpp"
#include "datahub_fdw/client/codec/json.hpp"

namespace datahub::client::test {
namespace {

// One shard in JSON. A cursor is the index of a record, and the reply to a read can be replaced.
class ScriptedShard : public testing::Test {
protected:
    // Gives the whole HTTP reply, or nothing to leave the read alone.
    using Interference = std::function<std::optional<std::string>(size_t at, size_t limit)>;

    void fill(const std::vector<int64_t> &sequences)
    {
        for (const int64_t sequence : sequences)
            records_.push_back({sequence, {std::to_string(records_.size())}});
    }

    std::string page(size_t first, size_t end, std::optional<size_t> next = {}) const
    {
        end = std::min(end, records_.size());
        const std::vector<WireRecord> part(records_.data() + first, records_.data() + end);
        return http_reply(200, json_page(part, std::to_string(next.value_or(end))));
    }

    Reading read(Position from = {}, std::optional<int64_t> until = {},
                 std::optional<int64_t> previous_time = {})
    {
        const ScriptedServer server([this](const Received &request) { return answer(request); });
        options_.protocol = Protocol::Json;
        options_.mark_sequence_ends = true;
        const Client client(settings_for(server.endpoint()));
        TopicReader reader(client, {"shop", "orders"}, tuple_topic({field("n")}), options_);
        return drain(*reader.open(0, from, until, previous_time));
    }

    std::vector<WireRecord> records_;
    ReadOptions options_;
    Interference interfere_;
    int64_t create_time_ = 0;
    std::vector<size_t> limits_;

private:
    std::string cursor(const Json &body) const
    {
        size_t at = body["Type"].text == "LATEST" ? records_.size() - 1 : 0;
        const auto sequence = body["Sequence"].optional_integer(0, INT64_MAX);
        while (at < records_.size() && records_[at].sequence < sequence)
            ++at;
        if (at == records_.size() || (sequence && records_[at].sequence != *sequence))
            return error_reply("SeekOutOfRange");
        JsonObject reply;
        reply.add("Cursor", std::to_string(at)).add("Sequence", records_[at].sequence);
        return http_reply(200, reply.add("RecordTime", records_[at].time).text());
    }

    std::string answer(const Received &request)
    {
        if (request.body.empty()) {
            JsonObject topic;
            topic.add("RecordType", "TUPLE").add("CreateTime", create_time_);
            topic.add("RecordSchema", R"({"fields":[{"name":"n","type":"STRING"}]})");
            return http_reply(200, topic.text());
        }
        const Json body = parse_json_object(request.body);
        if (body["Action"].text == "cursor")
            return cursor(body);
        const size_t at = body["Cursor"].integer(0, INT64_MAX);
        const size_t limit = limits_.emplace_back(body["Limit"].integer(1, 1000));
        const auto replaced = interfere_ ? interfere_(at, limit) : std::nullopt;
        return replaced ? *replaced : page(at, at + limit);
    }
};

using Reply = std::optional<std::string>;

TEST_F(ScriptedShard, PagesMayEndInsideASequence)
{
    fill({0, 0, 0, 1, 2, 2});
    for (const int size : {1, 2, 3, 1000}) {
        options_.fetch_size = size;
        EXPECT_THAT(read().positions, ElementsAre("0.0", "0.1", "0.2!", "1.0!", "2.0", "2.1!"));
        EXPECT_THAT(read({0, 2}, 2).positions, ElementsAre("0.2!", "1.0!"));
        EXPECT_THAT(read({0, 3}).positions, ElementsAre("1.0!", "2.0", "2.1!"));
        EXPECT_THAT(read({2, 0}, 3).positions, ElementsAre("2.0", "2.1!"));
    }
}

TEST_F(ScriptedShard, APositionAtTheEndReadsNothing)
{
    fill({0, 1, 1});
    for (const Position end : {Position{1, 2}, Position{2, 0}}) {
        const Reading reading = read(end, {}, some_time);
        EXPECT_TRUE(reading.positions.empty());
        EXPECT_FALSE(reading.error);
    }
    EXPECT_FALSE(read({2, 0}).error);
    EXPECT_EQ(read({2, 1}).failure(), ErrorKind::PastEnd);
    EXPECT_EQ(read({3, 0}).failure(), ErrorKind::PastEnd);
}

TEST_F(ScriptedShard, AnyMixOfFaultsDeliversEachRecordOnce)
{
    for (unsigned seed = 0; seed < 60; ++seed) {
        SCOPED_TRACE(seed);
        std::mt19937 random(seed);
        records_.clear();
        for (int64_t sequence = 0; sequence < 12; ++sequence)
            fill(std::vector<int64_t>(1 + random() % 4, sequence));
        options_.fetch_size = static_cast<int>(1 + random() % 7);
        interfere_ = nullptr;
        const Position from{static_cast<int64_t>(random() % 4),
                            static_cast<uint32_t>(random() % 2)};
        const Reading expected = read(from, 11);

        interfere_ = [&, faults = 0](size_t at, size_t limit) mutable -> Reply {
            const auto choice = random() % 9;
            faults += choice < 4 ? 1 : 0;
            size_t earlier = at; // the start of a sequence before the last one read
            while (earlier > 0 && records_[earlier - 1].sequence + 1 >= records_[at - 1].sequence)
                --earlier;
            if (faults > 5 || choice > 3)
                return std::nullopt;
            if (choice == 0)
                return error_reply("InvalidCursor");
            if (choice == 1)
                return page(at, at + 1);
            if (choice == 2 && at > 0 && records_[at - 1].sequence > 0)
                return page(earlier, at + limit);
            return page(at, at + limit, at);
        };
        const Reading reading = read(from, 11);
        ASSERT_FALSE(reading.error) << all_text(*reading.error);
        ASSERT_EQ(reading.positions, expected.positions);
        ASSERT_EQ(reading.rows, expected.rows);
    }
}

TEST_F(ScriptedShard, AnEmptyPageShortOfTheCutOffIsNotTheEnd)
{
    fill({0, 0, 1});
    options_.fetch_size = 1;
    interfere_ = [&, empties = 3](size_t at, size_t) mutable -> Reply {
        return at == 1 && empties-- > 0 ? Reply(page(1, 1)) : std::nullopt;
    };
    EXPECT_THAT(read({}, 2).positions, ElementsAre("0.0", "0.1!", "1.0!"));
}

TEST_F(ScriptedShard, AJumpIsAGapAfterWhatPrecedesIt)
{
    fill({3, 4, 4, 8, 9});
    for (const int size : {1, 3, 1000}) {
        options_.fetch_size = size;
        const Reading reading = read({3, 0});
        EXPECT_THAT(reading.positions, ElementsAre("3.0!", "4.0", "4.1!"));
        ASSERT_EQ(reading.failure(), ErrorKind::Gap);
        EXPECT_EQ(reading.error->oldest_sequence(), 8);
        EXPECT_EQ(reading.error->detail(), "3 sequences are lost, from 5 to 7.");
        EXPECT_FALSE(read({3, 0}, 5).error);
        EXPECT_EQ(read({3, 0}, 6).failure(), ErrorKind::Gap);
    }
}

TEST_F(ScriptedShard, AJumpThatANewCursorDoesNotShowIsNoGap)
{
    fill({0, 1, 2, 3});
    options_.fetch_size = 1;
    interfere_ = [&, done = false](size_t at, size_t) mutable -> Reply {
        return at == 1 && !std::exchange(done, true) ? Reply(page(3, 4)) : std::nullopt;
    };
    EXPECT_THAT(read().positions, ElementsAre("0.0!", "1.0!", "2.0!", "3.0!"));
}

TEST_F(ScriptedShard, OnlyWhatWasUnreadCountsAsExpired)
{
    fill({5, 6});
    EXPECT_THAT(read({5, 0}, {}, some_time).positions, ElementsAre("5.0!", "6.0!"));
    EXPECT_EQ(read({4, 0}).error.value().detail(), "Sequence 4 is lost.");
    EXPECT_EQ(read({4, 1}).error.value().oldest_sequence(), 5);
}

TEST_F(ScriptedShard, ANewerPreviousRecordMeansANewTopic)
{
    fill({0, 1, 1, 2});
    EXPECT_EQ(read({2, 0}, {}, some_time - 1).failure(), ErrorKind::TopicRecreated);
    EXPECT_EQ(read({1, 1}, {}, some_time - 1).failure(), ErrorKind::TopicRecreated);
    EXPECT_THAT(read({2, 0}, {}, some_time).positions, ElementsAre("2.0!"));
}

TEST_F(ScriptedShard, TheCreationTimeIsCheckedAtEachNewSeek)
{
    fill({0, 1, 2});
    options_.fetch_size = 2;
    interfere_ = [&](size_t at, size_t) -> Reply {
        return at == 2 && create_time_++ == 0 ? Reply(error_reply("InvalidCursor")) : std::nullopt;
    };
    EXPECT_EQ(read().failure(), ErrorKind::TopicRecreated);
}

TEST_F(ScriptedShard, ACursorThatNeverAdvancesIsAnError)
{
    fill({0, 1, 2});
    const std::vector<Interference> stuck = {
        [&](size_t, size_t) { return page(0, 1); },
        [&](size_t at, size_t) { return page(0, 2, at + 1); },
        [&](size_t at, size_t) { return page(at, at); },
        [&](size_t, size_t) { return error_reply("InvalidCursor"); }};
    for (const Interference &interference : stuck) {
        interfere_ = interference;
        const Reading reading = read({}, 3);
        ASSERT_TRUE(reading.error);
        EXPECT_THAT(reading.error->message(), HasSubstr("does not advance"));
        EXPECT_LE(reading.rows.size(), 2U);
    }
}

TEST_F(ScriptedShard, AReplyTooLargeIsAskedForAgainWithALowerLimit)
{
    fill({0, 1, 2, 3, 4, 5});
    interfere_ = [&](size_t, size_t limit) -> Reply {
        return limit > 4 ? Reply("HTTP/1.1 200 OK\r\nContent-Length: 20000000\r\n\r\n")
                         : std::nullopt;
    };
    EXPECT_EQ(read().rows.size(), 6U);

    limits_.clear();
    interfere_ = [](size_t, size_t) {
        return "HTTP/1.1 200 OK\r\nContent-Length: 4294967296\r\n\r\n";
    };
    EXPECT_EQ(read().failure(), ErrorKind::LimitExceeded);
    EXPECT_THAT(limits_, ElementsAre(1000, 1));
}

TEST_F(ScriptedShard, TheLimitCreepsUpOnRecordsThatWereTooLarge)
{
    for (int64_t sequence = 0; sequence < 300; ++sequence)
        fill({sequence});
    int refused = 0;
    interfere_ = [&](size_t at, size_t limit) -> Reply {
        if (at + limit <= records_.size() + 2)
            return std::nullopt;
        ++refused;
        return "HTTP/1.1 200 OK\r\nContent-Length: 300000000\r\n\r\n";
    };
    EXPECT_EQ(read().rows.size(), 300U);
    EXPECT_LE(refused, 10);
}

TEST_F(ScriptedShard, AnUndecodableRecordFailsAfterThoseBeforeIt)
{
    fill({0, 1, 2, 3});
    records_[3].values.emplace_back("one too many");
    const Reading reading = read({}, 4);
    EXPECT_EQ(reading.failure(), ErrorKind::Unsupported);
    EXPECT_THAT(reading.positions, ElementsAre("0.0!", "1.0!"));
}

} // namespace
} // namespace datahub::client::test
