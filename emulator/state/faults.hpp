#pragma once

#include "error.hpp"
#include "state/stats.hpp"

#include <atomic>
#include <memory>
#include <set>

namespace datahub::emulator {

enum class FaultKind : uint8_t {
    latency,
    stall,
    throttle,
    error,
    reply,
    redirect,
    drop,
    lose_reply,
    cut,
    trickle,
    truncate,
    corrupt,
    short_page,
    fail_records,
};

enum class Layer : uint8_t { body, batch, wire };

// What a rule does. Requests that it hit keep it alive after the rule is removed.
class Fault {
public:
    explicit Fault(const Json &rule);
    Fault(const Fault &) = delete;
    Fault &operator=(const Fault &) = delete;
    ~Fault();

    FaultKind kind;
    int ms;
    std::optional<size_t> bytes;
    size_t records;
    Layer layer = Layer::body;
    int status;
    std::string code;
    std::string message;
    std::string body;
    std::string content_type;
    std::string location;

    ApiError error() const { return {code, message, status}; }
    bool fails_record(size_t index, size_t count) const;

    // Becomes readable once the rule is removed.
    int removed_fd() const { return removed_fd_; }
    void mark_removed() const;

private:
    std::set<size_t> indexes_;
    std::optional<size_t> from_index_;
    int removed_fd_ = -1;
};

// The faults that hit one request.
struct Hits {
    std::vector<std::shared_ptr<const Fault>> faults;

    std::shared_ptr<const Fault> find(FaultKind kind) const;
};

class FaultRules {
public:
    // An empty action matches every request.
    int64_t add(const Json &rule, const std::string &action);
    // One rule, or all.
    void remove(std::optional<int64_t> id);
    Hits draw(const Scope &request);
    void report(JsonWriter &out) const;

private:
    struct Rule {
        int64_t id;
        Scope scope;
        int64_t skip;
        int64_t times;
        double probability;
        uint64_t random_state;
        std::shared_ptr<const Fault> fault;
        int64_t matched = 0;
        int64_t fired = 0;

        bool fires(const Scope &request);
    };

    std::vector<Rule> rules_;
    int64_t last_id_ = 0;
};

} // namespace datahub::emulator
