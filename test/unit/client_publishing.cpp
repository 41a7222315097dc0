// Publishing and topic management against the emulator.
#include <set>

#include "client_emulator.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/write/publisher.hpp"

namespace datahub::client::test {
namespace {

using namespace std::string_literals;
using Rows = std::vector<Values>;
using std::nullopt;

constexpr std::array formats = {Protocol::Json, Protocol::Protobuf, Protocol::Batch};

class Publishing : public WithEmulator {
protected:
    void begin(Protocol protocol = Protocol::Auto, Compression codec = Compression::Auto)
    {
        publisher_.emplace(client_, ref_, await(client_.describe(ref_)),
                           PublishOptions{protocol, codec});
    }

    void put(const Values &values, std::optional<int> shard = {},
             const std::optional<std::string> &key = {})
    {
        const Attribute attribute{"k\"", ""};
        wait_until([&] { return !publisher_->full(); });
        publisher_->add({cells_of(values), {&attribute, 1}, shard, key});
    }

    // The note is the key.
    void put_keyed(int first, int count)
    {
        for (int id = first; id < first + count; ++id)
            put({std::to_string(id), std::to_string(id % 20)}, {}, std::to_string(id % 20));
    }

    void finish()
    {
        publisher_->flush();
        wait_until([&] { return publisher_->done(); });
    }

    // Each key's ids, reading parents before children.
    std::map<std::string, std::vector<int>> ids_by_key()
    {
        std::map<std::string, std::vector<int>> ids;
        for (const auto &[shard, rows] : scan()) {
            for (const Values &row : rows)
                ids[*row[1]].push_back(std::stoi(*row[0]));
        }
        return ids;
    }

    std::optional<Publisher> publisher_;
};

TEST_F(Publishing, EveryTypeSurvivesEveryFormatAndCodec)
{
    TopicSpec spec;
    for (int type = 0; type <= static_cast<int>(FieldType::Json); ++type)
        spec.schema.fields.push_back(field(type_name(FieldType(type)) + "_"s, FieldType(type)));
    const Rows rows = {{"-128", "32767", "-2147483648", "-9223372036854775808", "0.1", "1e+308",
                        "-1.50", "订单 \"\\\n\0"s, "true", "-1", "{\"a\":1}"},
                       {"0", "0", "0", "0", "NaN", "-Infinity", "0", "", "false", "0", "[]"},
                       Values(spec.schema.fields.size())};
    for (const Protocol format : formats) {
        for (const Compression codec :
             {Compression::None, Compression::Lz4, Compression::Zstd, Compression::Deflate}) {
            reset();
            await(client_.create_topic(ref_, spec));
            begin(format, codec);
            for (const Values &values : rows)
                put(values);
            finish();
            options_.protocol = Protocol::Batch;
            EXPECT_EQ(scan()[0], rows);
            const auto feed = open(0);
            wait_until([&] { return feed->state() == FeedState::Ready; });
            const PagePtr page = feed->take();
            ASSERT_EQ(page->records()[0].attributes.size(), 1U);
            EXPECT_EQ(page->records()[0].attributes[0].key, "k\"");
        }
    }
}

TEST_F(Publishing, Blobs)
{
    TopicSpec spec;
    spec.blob = true;
    await(client_.create_topic(ref_, spec));
    const Values payload = {"\0\xff binary"s};
    for (const Protocol format : formats) {
        begin(format);
        put(payload);
        EXPECT_THROW(put({nullopt}), Error);
        finish();
    }
    for (const Protocol format : formats) {
        options_.protocol = format;
        EXPECT_EQ(scan()[0], Rows(3, payload));
    }
}

TEST_F(Publishing, WhatTheServiceWouldRefuseIsRefusedAtOnce)
{
    TopicSpec spec;
    spec.schema.fields = {field("tiny", FieldType::TinyInt, true),
                          field("exact", FieldType::Decimal), field("a"), field("b"), field("c")};
    await(client_.create_topic(ref_, spec));
    begin();
    const auto refusal = [&](const Values &values) {
        return error_of([&] { put(values); }).message();
    };
    const std::string longest(limits::string_bytes, 'x');
    EXPECT_EQ(refusal({"128"}), R"(value "128" does not fit DataHub field "tiny" of type TINYINT)");
    EXPECT_THAT(refusal({}), HasSubstr("null"));
    EXPECT_THAT(refusal({"1", "NaN"}), HasSubstr("DECIMAL"));
    EXPECT_THAT(refusal({"1", "1", longest + "x"}), HasSubstr("too long"));
    EXPECT_THAT(refusal({"1", "1", longest, longest, longest}), HasSubstr("too large"));
    put({"1", "1e400", longest});
    finish();
    EXPECT_EQ(scan()[0].size(), 1U);
}

TEST_F(Publishing, RequestsAreCutAtTheLimits)
{
    for (const Protocol format : formats) {
        reset();
        create_topic();
        begin(format);
        Rows rows;
        for (size_t id = 0; id < limits::write_records + 5; ++id) {
            // Quotes double in JSON.
            const size_t size = id >= limits::write_records ? limits::megabyte : 1;
            put(rows.emplace_back(Values{std::to_string(id), std::string(size, '"')}));
        }
        finish();
        EXPECT_TRUE(scan()[0] == rows);
    }
}

TEST_F(Publishing, APartlyFailedWriteEndsInOrder)
{
    const auto ids_after = [&](const std::string &failing) {
        reset();
        create_topic();
        fault("fail_records", R"("action":"write","times":1,)" + failing);
        begin(Protocol::Json);
        for (const char *id : {"0", "1", "2", "3"})
            put({id, "k"});
        finish();
        return ids_by_key()["k"];
    };
    EXPECT_THAT(ids_after(R"("from_index":2)"), ElementsAre(0, 1, 2, 3));
    EXPECT_THAT(ids_after(R"("indexes":[2])"), ElementsAre(0, 1, 3, 2, 3));

    const Error error = error_of([&] { ids_after(R"("indexes":[2],"code":"MalformedRecord")"); });
    EXPECT_EQ(error.code(), "MalformedRecord");
    EXPECT_FALSE(error.request_id().empty());
    EXPECT_THAT(ids_by_key()["k"], ElementsAre(0, 1, 3));
}

TEST_F(Publishing, KeysGoWhereTheServiceSendsThem)
{
    create_topic(4);
    for (int key = 0; key < 20; ++key) {
        JsonObject record;
        record.add_json("values", R"(["0",")" + std::to_string(key) + "\"]");
        record.add("partition_key", std::to_string(key));
        on_topic("publish", "\"records\":[" + record.text() + "]");
    }
    begin();
    put_keyed(20, 20);
    finish();
    std::set<std::pair<int, std::string>> places;
    for (const auto &[shard, rows] : scan()) {
        for (const Values &row : rows)
            places.emplace(shard, *row[1]);
    }
    EXPECT_EQ(places.size(), 20U);
}

TEST_F(Publishing, KeysStayInOrderWhileShardsSplitAndMerge)
{
    for (const Protocol format : formats) {
        reset(R"("hold_shards":true)");
        create_topic();
        begin(format);
        put_keyed(0, 100);
        finish();
        await(client_.split_shard(ref_, 0));
        put_keyed(100, 100);
        publisher_->flush();
        poll_until([] { return requests("write").size() >= 2; });
        on_topic("settle");
        finish();
        await(client_.merge_shards(ref_, 1, 2));
        on_topic("settle");
        put_keyed(200, 100);
        finish();
        const auto ids = ids_by_key();
        EXPECT_EQ(ids.size(), 20U);
        for (const auto &[key, list] : ids)
            EXPECT_TRUE(list.size() == 15 && std::is_sorted(list.begin(), list.end())) << key;

        put({"1", "k"}, 0);
        EXPECT_THAT(error_of([&] { finish(); }).message(), HasSubstr("is closed"));
    }
}

TEST_F(Publishing, RowsAreSpreadInExtendMode)
{
    create_topic(2, R"("ExpandMode":"extend")");
    await(client_.extend_shards(ref_, 3));
    begin();
    put_keyed(0, 200);
    finish();
    EXPECT_EQ(scan().size(), 3U);
    for (const auto &[key, list] : ids_by_key())
        EXPECT_TRUE(std::is_sorted(list.begin(), list.end())) << key;

    on_topic("expire");
    for (int id = 0; id < 3000; ++id)
        put({std::to_string(id), "k"});
    finish();
    for (const auto &[shard, rows] : scan())
        EXPECT_EQ(rows.size(), 1000U);
}

TEST_F(Publishing, AutoSuitsOldServersAndSchemaVersions)
{
    reset(R"("binary_formats":"parse_failed")");
    create_topic();
    begin();
    put({"1", "a"});
    finish();
    EXPECT_THAT(scan()[0], ElementsAre(Values{"1", "a"}));

    reset(R"("wrong_format":"refuse","schema_page_size":1)");
    create_topic(1, R"("EnableSchemaRegistry":true)");
    control("api/projects/shop/topics/orders", R"("Action":"RegisterSchema",
        "RecordSchema":"{\"fields\":[{\"name\":\"other\",\"type\":\"STRING\"},{\"name\":\"id\",\"type\":\"BIGINT\"}]}")");
    begin();
    const Rows rows = {{"1", "a", nullopt}, {"2", nullopt, "b"}};
    for (const Values &values : rows)
        put(values);
    EXPECT_THAT(error_of([&] { put({"3", "a", "b"}); }).message(), HasSubstr("no schema version"));
    finish();
    EXPECT_EQ(scan()[0], rows);
}

TEST_F(Publishing, AShardThatKeepsRefusingIsAPassingFault)
{
    create_topic();
    fault("error", R"("action":"write","code":"InvalidShardOperation")");
    settings_.request_timeout = 1s;
    client_ = Client(settings_);
    begin();
    put({"1", "a"});
    EXPECT_EQ(error_of([&] { finish(); }).kind(), ErrorKind::ShardUnavailable);
}

using Management = WithEmulator;

TEST_F(Management, ATopicsLife)
{
    reset(R"("split_wait_ms":0)");
    const TopicRef ref{"other", "events"};
    await(client_.create_project(ref.project));
    EXPECT_EQ(error_of(client_.create_project(ref.project)).kind(), ErrorKind::AlreadyExists);
    EXPECT_THAT(await(client_.list_projects()), testing::UnorderedElementsAre("shop", "other"));

    TopicSpec spec;
    spec.schema.fields = {{"id", FieldType::BigInt, true, "the \"key\""}};
    spec.shards = 2;
    spec.comment = std::string(1023, 'x') + "订";
    await(client_.create_topic(ref, spec));
    await(client_.append_field(ref, field("note")));
    EXPECT_EQ(error_of(client_.append_field(ref, field("NOTE"))).kind(), ErrorKind::AlreadyExists);
    const Topic topic = await(client_.describe(ref));
    EXPECT_THAT(topic.schema->fields, ElementsAre(spec.schema.fields[0], field("note")));
    EXPECT_EQ(topic.comment, std::string(1023, 'x'));
    EXPECT_THAT(await(client_.list_topics(ref.project)), ElementsAre("events"));

    await(client_.split_shard(ref, 1));
    await(client_.merge_shards(ref, 0, 2));
    EXPECT_THAT(await(client_.list_shards(ref)).back().parents, ElementsAre(0, 2));
    EXPECT_EQ(error_of(client_.split_shard(ref, 9)).kind(), ErrorKind::NoSuchShard);

    await(client_.drop_topic(ref));
    EXPECT_EQ(error_of(client_.describe(ref)).kind(), ErrorKind::NoSuchTopic);
    await(client_.drop_project(ref.project));
    EXPECT_EQ(error_of(client_.describe(ref)).message(),
              "DataHub project \"other\" does not exist");
}

} // namespace
} // namespace datahub::client::test
