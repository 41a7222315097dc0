// The JSON forms of schemas, topics and shards. Parsers throw BadReply or LimitExceeded.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "datahub_fdw/client/codec/json.hpp"
#include "datahub_fdw/client/topic.hpp"

namespace datahub::client {

// Also throws Unsupported, for a type that it does not know.
Schema parse_schema(std::string_view text);
std::string schema_json(const Schema &schema);

// `base` followed by the versions' other fields, matched by name.
Schema unite(Schema base, const std::map<int, Schema> &versions);

// Its versions hold only the described schema, as version 0.
Topic parse_topic(const Json &reply);
// Adds one page of ListSchema, and tells whether there is another after page `number`.
bool parse_schema_page(const Json &reply, int number, std::map<int, Schema> &versions);

// Parents before children, otherwise by id.
std::vector<Shard> parse_shards(const Json &reply);
const Shard *find_shard(const std::vector<Shard> &shards, int id);

struct Cursor {
    std::string text;
    int64_t sequence = 0;
    int64_t time = 0;
};

Cursor parse_cursor(const Json &reply);
std::string checked_cursor(std::string_view text);

// A point in the range of keys that shards divide among themselves.
using HashKey = unsigned __int128;

HashKey parse_hash_key(std::string_view hex);
std::string format_hash_key(HashKey key);

} // namespace datahub::client
