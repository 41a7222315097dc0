#include "datahub_fdw/client/codec/metadata.hpp"

#include <algorithm>
#include <climits>
#include <set>

#include <fmt/core.h>

#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

constexpr size_t hash_key_digits = 32;
constexpr int64_t latest_second = limits::system_time / 1000;

int parse_count(const Json &value)
{
    return static_cast<int>(value.optional_integer(-1, INT_MAX).value_or(0));
}

int parse_id(const Json &value)
{
    return static_cast<int>(value.integer(0, INT_MAX));
}

Field parse_field(const Json &item)
{
    Field field;
    field.name = item.required("name").string();
    const std::string &type = item.required("type").string();
    const auto known_type = parse_field_type(type);
    if (field.name.empty() || field.name.size() > limits::comment_bytes)
        fail_reply("has an invalid field name");
    if (!known_type)
        throw Error(ErrorKind::Unsupported, fmt::format("DataHub field {} has the unknown type {}",
                                                        in_quotes(field.name), in_quotes(type)));
    field.type = *known_type;
    field.not_null = item["notnull"].is_true();
    field.comment = item["comment"].text;
    return field;
}

bool asks_for_batches(const Json &config)
{
    return equal_ignoring_case(config["DataProtocolType"].text, "BATCH");
}

Shard parse_shard(const Json &item)
{
    Shard shard;
    shard.id = parse_id(item.required("ShardId"));
    shard.state_name = to_upper(excerpt(item.required("State").string(), 20));
    shard.state = shard.state_name == "ACTIVE"   ? ShardState::Active
                  : shard.state_name == "CLOSED" ? ShardState::Closed
                                                 : ShardState::Unavailable;
    shard.begin_hash_key = format_hash_key(parse_hash_key(item["BeginHashKey"].text));
    shard.end_hash_key = format_hash_key(parse_hash_key(item["EndHashKey"].text));
    for (const Json &parent : item["ParentShardIds"].list())
        shard.parents.push_back(parse_id(parent));
    // The time is in seconds. A value that is too large for that is read as milliseconds.
    if (const auto time = parse_number<int64_t>(item["ClosedTime"].text).value_or(0);
        time > 0 && time < limits::system_time)
        shard.closed_time = time < latest_second ? time * 1000 : time;
    return shard;
}

std::vector<Shard> parents_first(std::map<int, Shard> shards)
{
    std::multimap<int, int> children;
    std::map<int, size_t> parents_to_come;
    std::set<int> free;
    for (const auto &[id, shard] : shards) {
        for (const int parent : shard.parents) {
            if (shards.contains(parent)) {
                children.emplace(parent, id);
                ++parents_to_come[id];
            }
        }
        if (!parents_to_come.contains(id))
            free.insert(id);
    }

    std::vector<Shard> ordered;
    while (!free.empty()) {
        const int id = free.extract(free.begin()).value();
        ordered.push_back(std::move(shards.extract(id).mapped()));
        for (auto [child, end] = children.equal_range(id); child != end; ++child) {
            if (--parents_to_come[child->second] == 0)
                free.insert(child->second);
        }
    }
    if (!shards.empty())
        throw Error(ErrorKind::LimitExceeded, "DataHub lists shards whose parents form a cycle",
                    fmt::format("Shard {} can never come after all of its ancestors.",
                                shards.begin()->first));
    return ordered;
}

} // namespace

Schema parse_schema(std::string_view text)
{
    const Json document = parse_json_object(text);
    const auto items = document.required("fields").list();
    if (items.size() > limits::fields)
        fail_limit("fields", limits::fields);
    Schema schema;
    std::set<std::string> names;
    for (const Json &item : items) {
        const Field &field = schema.fields.emplace_back(parse_field(item));
        if (!names.insert(to_lower(field.name)).second)
            fail_reply(fmt::format("has two fields named {}", in_quotes(field.name)));
    }
    return schema;
}

std::string schema_json(const Schema &schema)
{
    std::string fields;
    for (const Field &field : schema.fields) {
        JsonObject item;
        item.add("name", field.name).add("type", to_lower(type_name(field.type)));
        if (field.not_null)
            item.add_json("notnull", "true");
        if (!field.comment.empty())
            item.add("comment", field.comment);
        fields.append(fields.empty() ? "" : ",").append(item.text());
    }
    return JsonObject().add_json("fields", "[" + fields + "]").text();
}

Schema unite(Schema base, const std::map<int, Schema> &versions)
{
    const size_t settled = base.fields.size();
    std::map<std::string, size_t> indexes;
    for (size_t i = 0; i < settled; ++i)
        indexes.emplace(to_lower(base.fields[i].name), i);

    std::map<size_t, size_t> not_null_in;
    for (const auto &[id, version] : versions) {
        for (const Field &field : version.fields) {
            const auto [entry, added] = indexes.emplace(to_lower(field.name), base.fields.size());
            const size_t index = entry->second;
            if (added)
                base.fields.push_back(field);
            else if (index >= settled && base.fields[index].type != field.type)
                base.fields[index].type = FieldType::String;
            not_null_in[index] += field.not_null ? 1 : 0;
        }
        if (base.fields.size() > limits::fields)
            fail_limit("fields", limits::fields);
    }
    for (size_t i = settled; i < base.fields.size(); ++i)
        base.fields[i].not_null = not_null_in[i] == versions.size();
    return base;
}

Topic parse_topic(const Json &reply)
{
    Topic topic;
    const std::string &type = reply.required("RecordType").string();
    topic.blob = equal_ignoring_case(type, "BLOB");
    if (!topic.blob && !equal_ignoring_case(type, "TUPLE"))
        throw Error(ErrorKind::Unsupported,
                    fmt::format("DataHub topic has the unknown record type {}", in_quotes(type)));
    topic.create_time = reply["CreateTime"].optional_integer(0, latest_second).value_or(0) * 1000;
    topic.lifecycle_days = parse_count(reply["Lifecycle"]);
    topic.shard_count = parse_count(reply["ShardCount"]);
    topic.comment = reply["Comment"].text;
    topic.extend_mode = equal_ignoring_case(reply["ExpandMode"].text, "extend");
    const bool registry = reply["EnableSchemaRegistry"].is_true();
    topic.batched = registry || asks_for_batches(reply["ExtraConfig"]);
    topic.schema_registry = registry && !topic.blob;
    if (!topic.blob && !(registry && reply["RecordSchema"].text.empty()))
        topic.versions[0] = parse_schema(reply.required("RecordSchema").string());
    topic.schema = std::make_shared<Schema>(unite({}, topic.versions));
    return topic;
}

bool parse_schema_page(const Json &reply, int number, std::map<int, Schema> &versions)
{
    const size_t known = versions.size();
    for (const Json &item : reply["RecordSchemaList"].list()) {
        versions[parse_id(item.required("VersionId"))] =
            parse_schema(item.required("RecordSchema").string());
        if (versions.size() > limits::schema_versions)
            fail_limit("schema versions", limits::schema_versions);
    }
    size_t fields = 0;
    for (const auto &[id, version] : versions)
        fields += version.fields.size();
    if (fields > limits::versioned_fields)
        fail_limit("fields in its schema versions", limits::versioned_fields);
    const bool more = number < parse_count(reply["PageCount"]) ||
                      std::ssize(versions) < parse_count(reply["TotalCount"]);
    return more && versions.size() > known;
}

std::vector<Shard> parse_shards(const Json &reply)
{
    const auto items = reply.required("Shards").list();
    if (items.size() > limits::shards)
        fail_limit("shards", limits::shards);
    std::map<int, Shard> shards;
    for (const Json &item : items) {
        Shard shard = parse_shard(item);
        const int id = shard.id;
        if (!shards.emplace(id, std::move(shard)).second)
            fail_reply(fmt::format("lists shard {} twice", id));
    }
    return parents_first(std::move(shards));
}

const Shard *find_shard(const std::vector<Shard> &shards, int id)
{
    const auto found = std::find_if(shards.begin(), shards.end(),
                                    [id](const Shard &shard) { return shard.id == id; });
    return found == shards.end() ? nullptr : &*found;
}

Cursor parse_cursor(const Json &reply)
{
    Cursor cursor;
    cursor.text = checked_cursor(reply.required("Cursor").string());
    cursor.sequence = reply.required("Sequence").integer(-1, limits::sequence);
    cursor.time = reply["RecordTime"].optional_integer(-1, limits::system_time).value_or(0);
    return cursor;
}

std::string checked_cursor(std::string_view text)
{
    if (text.size() > limits::cursor_bytes)
        fail_limit("bytes in a cursor", limits::cursor_bytes);
    return std::string(text);
}

HashKey parse_hash_key(std::string_view hex)
{
    HashKey key = 0;
    for (const char &c : hex) {
        unsigned digit = 0;
        if (hex.size() > hash_key_digits || std::from_chars(&c, &c + 1, digit, 16).ptr == &c)
            fail_reply("has an invalid hash key");
        key = key << 4 | digit;
    }
    return key;
}

std::string format_hash_key(HashKey key)
{
    return fmt::format("{:032X}", key);
}

} // namespace datahub::client
