// Everything else that the client parses: metadata, service errors, compressed bodies and settings.
#include "datahub_fdw/client/api/credentials.hpp"
#include "datahub_fdw/client/api/service_error.hpp"
#include "datahub_fdw/client/codec/compression.hpp"
#include "datahub_fdw/client/codec/encode.hpp"
#include "datahub_fdw/client/codec/frame.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "fuzzing.hpp"

namespace datahub::client::test {
namespace {

void check_shards(const std::vector<Shard> &shards)
{
    for (const Shard &shard : shards) {
        for (const int parent : shard.parents) {
            const Shard *listed = find_shard(shards, parent);
            require(listed == nullptr || listed < &shard);
        }
    }
}

void check_versions(const Json &reply)
{
    Topic topic;
    parse_schema_page(reply, 1, topic.versions);
    CellMap(topic, std::make_shared<Schema>()).positional_values();
}

// The first byte gives the stated size, or 0 for none.
void expand(Compression codec, std::string_view bytes)
{
    if (bytes.empty())
        return;
    const size_t stated = static_cast<unsigned char>(bytes[0]);
    const auto size = stated == 0 ? std::nullopt : std::optional(stated);
    const Bytes plain = decompress(codec, bytes.substr(1), size, 64 * limits::kilobyte);
    require(plain.size() == size.value_or(plain.size()));
}

[[noreturn]] void refuse(std::string_view body)
{
    const std::string secret = "hunter2-key";
    const Error error =
        service_error_from_reply(400, body, {{{"shop", "orders"}, 1}, {secret}, 100'000});
    require((error.detail() + error.code()).find(secret) == std::string::npos);
    throw Error(error);
}

void parse(TextInput input, std::string_view text)
{
    switch (input) {
    case TextInput::Schema: {
        const Schema schema = parse_schema(text);
        return require(parse_schema(schema_json(schema)) == schema);
    }
    case TextInput::Topic:
        return require(parse_topic(parse_json_object(text)).schema != nullptr);
    case TextInput::SchemaPage:
        return check_versions(parse_json_object(text));
    case TextInput::Shards:
        return check_shards(parse_shards(parse_json_object(text)));
    case TextInput::Cursor:
        return require(parse_cursor(parse_json_object(text)).sequence >= -1);
    case TextInput::Refusal:
        refuse(text);
    case TextInput::JsonWriteReply:
        return require(parse_write_reply(Protocol::Json, text, 5).value_or(WriteFailure{}).index <
                       5);
    case TextInput::FramedWriteReply:
        return require(
            parse_write_reply(Protocol::Protobuf, frame(text), 5).value_or(WriteFailure{}).index <
            5);
    case TextInput::Lz4:
        return expand(Compression::Lz4, text);
    case TextInput::Zstd:
        return expand(Compression::Zstd, text);
    case TextInput::Deflate:
        return expand(Compression::Deflate, text);
    case TextInput::CredentialsFile:
        return require(!parse_credentials_file(text, "file").access_key.empty());
    case TextInput::Endpoint: {
        const std::string endpoint = normalize_endpoint(text);
        return require(normalize_endpoint(endpoint) == endpoint &&
                       endpoint.find_first_of("@/?# \r\n", 8) == std::string::npos);
    }
    case TextInput::HeaderValue:
        require(clean_header_value("option", text).find_first_of("\r\n") == std::string::npos);
        return check_name("topic", text);
    default:
        for (int type = 0; type <= static_cast<int>(FieldType::Json); ++type)
            typed_value(FieldType(type), text);
    }
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    const auto input = static_cast<TextInput>(data[0] % static_cast<int>(TextInput::Count));
    parse_or_refuse([&] { parse(input, {reinterpret_cast<const char *>(data) + 1, size - 1}); });
    return 0;
}

} // namespace datahub::client::test
