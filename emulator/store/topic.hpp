#pragma once

#include "store/schema.hpp"
#include "store/shard.hpp"
#include "store/subscription.hpp"

#include <array>
#include <deque>
#include <string>

namespace datahub::emulator {

HashKey parse_hash_key(std::string_view text);
std::string hash_key_text(HashKey key);
HashKey hash_partition_key(std::string_view key);

// Its text is 32 hex digits that start with 3, like the service's.
struct Cursor {
    int64_t shard;
    uint32_t generation;
    uint64_t offset;

    static Cursor parse(std::string_view text);
    std::string text() const;
};

// What a record asks for; with neither, any active shard will do.
struct Destination {
    std::optional<int64_t> shard{};
    std::optional<HashKey> hash_key{};
};

class Topic {
public:
    std::string project_name;
    std::string name;
    std::string comment;
    uint64_t identity = 0; // never repeats, even for a recreated topic
    int64_t lifecycle_days = 0;
    int64_t create_time = 0; // in seconds
    int64_t modify_time = 0;
    uint32_t cursor_generation = 0; // cursors of any other have expired
    bool extends = false;
    bool has_registry = false;
    std::vector<std::pair<std::string, std::string>> extra_config;
    SharedSchemas schemas;
    std::deque<Shard> shards;                          // by id
    std::map<std::string, Subscription> subscriptions; // by id

    bool is_batch() const;
    // The time of the oldest record that may be kept.
    int64_t retained_from(int64_t now) const;
    void apply_retention(int64_t now);

    Shard &shard(int64_t id);
    std::vector<Shard *> one_or_all(std::optional<int64_t> id);
    Shard &readable_shard(int64_t id, const Settings &settings);
    Shard &writable_shard(const Destination &destination, const Settings &settings);
    size_t open_shards() const;

    // These leave shards OPENING and CLOSING until settle().
    std::array<const Shard *, 2> split(int64_t id, std::optional<HashKey> key);
    const Shard &merge(int64_t id, int64_t adjacent_id);
    void extend(size_t total);
    void settle(int64_t now);

private:
    Shard &resharded(int64_t id);
    void check_room(size_t more_open, size_t more_in_all) const;
    Shard &add_shard(HashKey begin_key, HashKey end_key, std::vector<int64_t> parents);

    size_t turn_ = 0;
};

} // namespace datahub::emulator
