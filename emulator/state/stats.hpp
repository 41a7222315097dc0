#pragma once

#include "json.hpp"
#include "store/store.hpp"

#include <deque>
#include <map>

namespace datahub::emulator {

// What a request is about. Parts that do not apply are empty.
struct Scope {
    TopicName name;
    std::optional<int64_t> shard;
    std::string action;

    auto operator<=>(const Scope &) const = default;
};

struct LoggedRequest {
    Scope scope;
    std::vector<std::pair<std::string_view, std::string>> details;
    std::string error;
    size_t limit = 0;
    size_t records = 0;
    size_t bytes = 0; // of the reply's body, or of a write's
};

class Stats {
public:
    // Counted on arrival, so that a stalled request shows.
    void count_arrival(const Scope &scope) { counters_[scope].requests++; }
    void count_answer(LoggedRequest request);

    void report_counters(JsonWriter &out) const;
    void report_requests(JsonWriter &out) const;

private:
    struct Counters {
        size_t requests = 0;
        size_t errors = 0;
        size_t records = 0;
        size_t bytes = 0;
    };

    std::map<Scope, Counters> counters_;
    std::deque<LoggedRequest> recent_;
};

} // namespace datahub::emulator
