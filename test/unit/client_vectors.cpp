// Bytes that this project did not produce.
#include "client_support.hpp"
#include "datahub_fdw/client/api/service_error.hpp"
#include "datahub_fdw/client/api/session.hpp"
#include "datahub_fdw/client/codec/compression.hpp"
#include "datahub_fdw/client/codec/encode.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/client/write/outbox.hpp"

namespace datahub::client::test {
namespace {

class Vectors : public testing::Test {
protected:
    void SetUp() override
    {
        if (!std::filesystem::exists(folder_))
            GTEST_SKIP() << "the recorded wire data is absent";
    }

    std::string bytes(const std::string &name) const { return read_file(folder_ / name); }
    Json object(const std::string &name) const { return parse_json_object(bytes(name)); }
    std::vector<Json> list(const std::string &name) const
    {
        return parse_json_object("{\"list\":" + bytes(name) + "}")["list"].items;
    }

    const std::filesystem::path folder_ = "../shared/vectors";
};

Topic topic_of(const Json &fields)
{
    if (fields.is_null())
        return blob_topic();
    std::vector<Field> list;
    for (const Json &item : fields.list())
        list.push_back(field(item["name"].text, parse_field_type(item["type"].text).value(),
                             item["notnull"].is_true()));
    Topic topic = tuple_topic(list);
    topic.versions[1] = topic.versions[0]; // as in schemas.json
    return topic;
}

Values values_in(const Json &list)
{
    Values values;
    for (const Json &item : list.list())
        values.push_back(item.is_null() ? std::nullopt : std::optional(item.text));
    return values;
}

void expect_record(const Record &record, const Json &expected, bool blob)
{
    EXPECT_EQ(std::to_string(record.sequence), expected["sequence"].text);
    EXPECT_EQ(std::to_string(record.system_time), expected["system_time"].text);
    ASSERT_EQ(record.attributes.size(), expected["attributes"].items.size());
    for (const Attribute &attribute : record.attributes)
        EXPECT_EQ(attribute.value, expected["attributes"][attribute.key].text);
    Values values = values_of(record);
    if (blob)
        values.at(0) = encode_base64(values.at(0).value());
    EXPECT_EQ(values, values_in(expected["values"]));
}

std::string body_of(const Json &request)
{
    std::string text = request["body_base64"].text;
    return std::string(decode_base64_in_place(text).value());
}

TEST_F(Vectors, EveryReadReplyDecodes)
{
    size_t files = 0;
    for (const auto &entry : std::filesystem::recursive_directory_iterator(folder_))
        files += entry.path().filename().string().starts_with("read-") ? 1 : 0;
    const std::vector<Json> replies = list("replies.json");
    ASSERT_EQ(replies.size(), files);

    for (const Json &expected : replies) {
        const std::string &file = expected["file"].text;
        SCOPED_TRACE(file);
        const Protocol format = file.ends_with(".json")       ? Protocol::Json
                                : file.ends_with(".protobuf") ? Protocol::Protobuf
                                                              : Protocol::Batch;
        const Topic topic = topic_of(expected["fields"]);
        const ReadReply reply = decode(format, bytes(file), topic);
        EXPECT_EQ(reply.next_cursor, expected["next_cursor"].text);
        const auto records = expected["records"].list();
        ASSERT_EQ(reply.page->records().size(), records.size());
        for (size_t i = 0; i < records.size(); ++i)
            expect_record(reply.page->records()[i], records[i], topic.blob);
    }
}

TEST_F(Vectors, SignaturesEqualThoseOfTheSdk)
{
    const std::vector<Json> requests = list("requests.json");
    ASSERT_FALSE(requests.empty());
    for (const Json &recorded : requests) {
        HttpRequest request;
        request.method = recorded["method"].text.c_str();
        request.path = recorded["path"].text;
        for (const Json &header : recorded["headers"].items)
            request.headers.emplace_back(header.key, header.text);
        EXPECT_EQ("DATAHUB example-id:" + sign(request, "example-secret"),
                  recorded["headers"]["Authorization"].text)
            << recorded["what"].text;
    }
}

TEST_F(Vectors, CompressedBodiesOfTheSdkExpand)
{
    std::map<std::string, std::string> plain;
    int compared = 0;
    for (const Json &recorded : list("requests.json")) {
        const std::string &what = recorded["what"].text;
        const Json &headers = recorded["headers"];
        const Compression codec = parse_encoding(headers["Content-Encoding"].text);
        if (codec == Compression::None)
            plain[what] = body_of(recorded);
        if (codec == Compression::None || !what.starts_with("write"))
            continue;
        const auto size = parse_number<size_t>(headers["x-datahub-content-raw-size"].text);
        EXPECT_EQ(view(decompress(codec, body_of(recorded), size, 1 << 20)),
                  plain.at(what.substr(0, what.rfind(' '))));
        ++compared;
    }
    EXPECT_EQ(compared, 4);
}

TEST_F(Vectors, BinaryWritesEqualThoseOfTheSdk)
{
    const std::vector<Json> replies = list("replies.json");
    const auto plain = std::find_if(replies.begin(), replies.end(), [](const Json &reply) {
        return reply["file"].text == "constructed/read-plain.batch1";
    });
    Topic topic = topic_of((*plain)["fields"]);
    topic.versions.erase(1);
    const CellMap cell_map(topic, topic.schema);
    const Attribute attribute{"origin", "shop"};

    int compared = 0;
    for (const Json &recorded : list("requests.json")) {
        const std::string &what = recorded["what"].text;
        if (what != "write batch0" && what != "write protobuf")
            continue;
        Outbox outbox;
        for (const Json &values : recorded["values"].list())
            outbox.add({cells_of(values_in(values)), {&attribute, 1}, {}, {}}, cell_map);
        std::vector<Row *> rows;
        for (Row &row : outbox.rows())
            rows.push_back(&row);
        const Protocol format = what == "write batch0" ? Protocol::Batch : Protocol::Protobuf;
        EXPECT_EQ(encode_write({format}, cell_map, 0, rows).bytes, body_of(recorded)) << what;
        ++compared;
    }
    EXPECT_EQ(compared, 2);
}

TEST_F(Vectors, TopicsAndSchemas)
{
    const Topic tuple = parse_topic(object("service/topic-tuple.json"));
    EXPECT_EQ(tuple.create_time, 1525312823000);
    EXPECT_EQ(tuple.lifecycle_days, 7);
    EXPECT_FALSE(tuple.blob || tuple.batched);
    ASSERT_EQ(tuple.schema->fields.size(), 5U);
    EXPECT_EQ(tuple.schema->fields[4], field("event_time1", FieldType::Timestamp));
    EXPECT_TRUE(parse_topic(object("service/topic-blob.json")).blob);

    std::map<int, Schema> versions;
    EXPECT_FALSE(parse_schema_page(object("service/schemas.json"), 1, versions));
    EXPECT_EQ(versions.at(1).fields.at(3), field("bool_field", FieldType::Boolean));
}

TEST_F(Vectors, ShardsAndCursors)
{
    const std::vector<Shard> shards = parse_shards(object("service/shards.json"));
    ASSERT_EQ(shards.size(), 4U);
    EXPECT_THAT(shards[0].parents, ElementsAre(10, 11));
    EXPECT_EQ(shards[1].state, ShardState::Closed);
    EXPECT_EQ(parse_hash_key(shards[0].end_hash_key), ~HashKey{0} / 3);
    EXPECT_EQ(parse_cursor(object("service/cursor.json")).text, "2" + std::string(31, '0'));
    // The client needs nothing from these but that they are objects.
    EXPECT_EQ(object("service/split.json")["NewShards"].items.size(), 2U);
    EXPECT_EQ(object("service/merge.json")["ShardId"].text, "2");
}

TEST_F(Vectors, ErrorsAndWriteReplies)
{
    EXPECT_EQ(service_error_from_reply(400, bytes("service/error-throttled.json"), {}).kind(),
              ErrorKind::Throttled);
    EXPECT_TRUE(
        is_invalid_cursor(service_error_from_reply(500, bytes("service/error-cursor.json"), {})));
    EXPECT_FALSE(parse_write_reply(Protocol::Protobuf, bytes("service/write.protobuf"), 1));
}

} // namespace
} // namespace datahub::client::test
