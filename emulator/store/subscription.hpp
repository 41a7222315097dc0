#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace datahub::emulator {

// The last record of one shard that was consumed.
struct Offset {
    int64_t sequence = -1;
    int64_t time = -1;
    int64_t batch_index = 0;
    int64_t version = 0; // counts the resets
    int64_t session = 0; // counts the opens
};

struct Subscription {
    std::string comment;
    int64_t create_time = 0; // in seconds
    int64_t modify_time = 0;
    bool online = true;
    std::map<int64_t, Offset> offsets{}; // by shard
};

} // namespace datahub::emulator
