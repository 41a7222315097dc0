#include "state/stats.hpp"

namespace datahub::emulator {
namespace {

constexpr size_t requests_kept = 1000;

void write_scope(JsonWriter &out, const Scope &scope)
{
    out.member("project", scope.name.project).member("topic", scope.name.topic).key("shard");
    scope.shard ? out.value(*scope.shard) : out.null();
    out.member("action", scope.action);
}

} // namespace

void Stats::count_answer(LoggedRequest request)
{
    Counters &counters = counters_[request.scope];
    counters.errors += request.error.empty() ? 0 : 1;
    counters.records += request.records;
    counters.bytes += request.bytes;
    if (recent_.size() == requests_kept)
        recent_.pop_front();
    recent_.push_back(std::move(request));
}

void Stats::report_counters(JsonWriter &out) const
{
    out.key("counters").array();
    for (const auto &[scope, counters] : counters_) {
        write_scope(out.object(), scope);
        out.member("requests", counters.requests).member("errors", counters.errors);
        out.member("records", counters.records).member("bytes", counters.bytes).end_object();
    }
    out.end_array();
}

void Stats::report_requests(JsonWriter &out) const
{
    out.key("requests").array();
    for (const LoggedRequest &request : recent_) {
        write_scope(out.object(), request.scope);
        for (const auto &[name, value] : request.details)
            out.member(name, value);
        out.member("error", request.error).member("limit", request.limit);
        out.member("records", request.records).member("bytes", request.bytes).end_object();
    }
    out.end_array();
}

} // namespace datahub::emulator
