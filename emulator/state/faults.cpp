#include "state/faults.hpp"

#include "text.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>

namespace datahub::emulator {
namespace {

struct KindInfo {
    std::string_view name;
    std::vector<std::string_view> keys;
};

// In the order of FaultKind.
const std::vector<KindInfo> &kinds()
{
    static const std::vector<KindInfo> all = {
        {"latency", {"ms"}},
        {"stall", {}},
        {"throttle", {}},
        {"error", {"code", "message", "status"}},
        {"reply", {"status", "body", "content_type"}},
        {"redirect", {"location", "status"}},
        {"drop", {}},
        {"lose_reply", {}},
        {"cut", {"bytes"}},
        {"trickle", {"bytes", "ms"}},
        {"truncate", {"bytes"}},
        {"corrupt", {"layer"}},
        {"short_page", {"records"}},
        {"fail_records", {"indexes", "from_index", "code"}},
    };
    return all;
}

FaultKind checked_kind(const Json &rule)
{
    std::vector<std::string_view> names;
    for (const KindInfo &kind : kinds())
        names.push_back(kind.name);
    const size_t index = rule.at("kind").choice(names);
    std::vector<std::string_view> keys = kinds()[index].keys;
    keys.insert(keys.end(), {"kind", "project", "topic", "shard", "action", "skip", "times",
                             "probability", "seed"});
    rule.allow_only(keys);
    return static_cast<FaultKind>(index);
}

std::string header_value(const Json &rule, std::string_view key, std::string_view fallback)
{
    std::string value = rule.string_or(key, fallback);
    if (std::ranges::any_of(value, [](unsigned char c) { return c < ' '; }))
        invalid_parameter("{} must have no control characters.", quote(key));
    return value;
}

// SplitMix64, so that a seed means the same with every standard library.
double next_random(uint64_t &state)
{
    uint64_t bits = state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return static_cast<double>((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

bool covers(const std::string &wanted, const std::string &given)
{
    return wanted.empty() || wanted == given;
}

} // namespace

Fault::Fault(const Json &rule)
    : kind(checked_kind(rule)),
      ms(static_cast<int>(rule.find_integer("ms", 0, INT32_MAX).value_or(100))),
      bytes(rule.find_integer("bytes", kind == FaultKind::trickle ? 1 : 0)),
      records(rule.find_integer("records").value_or(1)),
      status(static_cast<int>(rule.find_integer("status", 200, 599).value_or(0))),
      body(rule.string_or("body", "<html><body><h1>502 Bad Gateway</h1></body></html>")),
      content_type(header_value(rule, "content_type", "text/html")),
      location(header_value(rule, "location", "/moved")),
      from_index_(rule.find_integer("from_index"))
{
    const bool throttles = kind == FaultKind::throttle || kind == FaultKind::fail_records;
    code = rule.string_or("code", throttles ? "LimitExceeded" : "InternalServerError");
    message = rule.string_or("message", code == "LimitExceeded" ? limit_exceeded().what()
                                                                : "A fault rule made this error.");
    if (const Json *name = rule.find("layer"))
        layer = static_cast<Layer>(name->choice({"body", "batch", "wire"}));
    if (const Json *indexes = rule.find("indexes")) {
        for (const Json &index : indexes->items())
            indexes_.insert(index.integer());
        from_index_ = from_index_.value_or(SIZE_MAX);
    }
    removed_fd_ = eventfd(0, EFD_CLOEXEC);
    if (removed_fd_ < 0)
        invalid_parameter("There are too many rules.");
}

Fault::~Fault()
{
    close(removed_fd_);
}

bool Fault::fails_record(size_t index, size_t count) const
{
    return indexes_.contains(index) || index >= from_index_.value_or(count / 2);
}

void Fault::mark_removed() const
{
    eventfd_write(removed_fd_, 1);
}

std::shared_ptr<const Fault> Hits::find(FaultKind kind) const
{
    for (const auto &fault : faults)
        if (fault->kind == kind)
            return fault;
    return nullptr;
}

int64_t FaultRules::add(const Json &rule, const std::string &action)
{
    auto fault = std::make_shared<const Fault>(rule);
    const Json *probability = rule.find("probability");
    if (probability && (probability->real() < 0 || probability->real() > 1))
        invalid_parameter("'probability' must be from 0 to 1.");
    rules_.push_back({.id = ++last_id_,
                      .scope = {{lower(rule.string_or("project")), lower(rule.string_or("topic"))},
                                rule.find_integer("shard"),
                                action},
                      .skip = rule.find_integer("skip").value_or(0),
                      .times = rule.find_integer("times").value_or(INT64_MAX),
                      .probability = probability ? probability->real() : 1,
                      .random_state = static_cast<uint64_t>(rule.find_integer("seed").value_or(0)),
                      .fault = std::move(fault)});
    return last_id_;
}

void FaultRules::remove(std::optional<int64_t> id)
{
    const auto chosen = [&](const Rule &rule) { return !id || rule.id == *id; };
    for (const Rule &rule : rules_)
        if (chosen(rule))
            rule.fault->mark_removed();
    std::erase_if(rules_, chosen);
}

bool FaultRules::Rule::fires(const Scope &request)
{
    if (!covers(scope.name.project, request.name.project) ||
        !covers(scope.name.topic, request.name.topic) || !covers(scope.action, request.action) ||
        (scope.shard && scope.shard != request.shard))
        return false;
    if (++matched <= skip || fired == times || next_random(random_state) >= probability)
        return false;
    fired++;
    return true;
}

Hits FaultRules::draw(const Scope &request)
{
    Hits hits;
    for (Rule &rule : rules_)
        if (rule.fires(request))
            hits.faults.push_back(rule.fault);
    return hits;
}

void FaultRules::report(JsonWriter &out) const
{
    out.key("faults").array();
    for (const Rule &rule : rules_) {
        out.object().member("id", rule.id);
        out.member("kind", kinds()[static_cast<size_t>(rule.fault->kind)].name);
        out.member("matched", rule.matched).member("fired", rule.fired).end_object();
    }
    out.end_array();
}

} // namespace datahub::emulator
