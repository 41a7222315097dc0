// One HTTP exchange through libcurl, on a kept connection if there is one.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "datahub_fdw/client/array.hpp"
#include "datahub_fdw/client/io/task.hpp"
#include "datahub_fdw/client/settings.hpp"

namespace datahub::client {

using Headers = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
    const char *method = "GET";
    std::string path;
    Headers headers;
    std::string_view body;
    size_t max_reply = 0;
    bool bypasses_proxy = false;
};

struct HttpReply {
    int status = 0;
    Bytes body;
    std::string content_encoding;
    std::optional<size_t> raw_size;
    std::string request_id;
    std::optional<int64_t> date_ms;

    ConnectionReport::Step reached = ConnectionReport::Step::NameLookup;
    std::string address;
};

// Fills in as much of `reply` as arrives, even when it throws. `endpoint` is normalised. Any status
// counts as success; a body of more than max_reply bytes is TooLarge.
Task<> exchange(const std::string &endpoint, const Settings &settings, const HttpRequest &request,
                HttpReply &reply);

} // namespace datahub::client
