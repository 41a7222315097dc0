#pragma once

#include "store/topic.hpp"

namespace datahub::emulator {

enum class Format : uint8_t { json, protobuf, batch };

// In the order of Format.
const std::vector<std::string_view> &format_names();

struct ReadOptions {
    Format format = Format::json;
    bool new_client = false; // it sent client version 1.2
    std::string encoding{};
    size_t limit = 0;
};

// The answer to one read. It needs nothing more from the store, so it is encoded without the lock.
struct Page {
    uint64_t topic_identity;
    Cursor cursor; // of the first record
    Slice slice;
    SharedSchemas schemas;
    std::shared_ptr<const Settings> settings;
    ReadOptions options;
    int64_t start_sequence;
    int64_t latest_sequence;
    int64_t latest_time;

    static Page read(const Topic &topic, const Shard &shard, uint64_t offset,
                     const ReadOptions &options, std::shared_ptr<const Settings> settings);

    // Before HTTP compression.
    std::string encode() const;
    // Equal for two pages only if their bodies are.
    std::string cache_key() const;
};

} // namespace datahub::emulator
