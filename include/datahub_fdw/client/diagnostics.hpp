// What a client reports about its own requests.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "datahub_fdw/client/error.hpp"

namespace datahub::client {

struct Stats {
    uint64_t requests = 0; // retries included
    uint64_t bytes = 0;    // bodies sent and received, as on the wire
    uint64_t retries = 0;
    uint64_t throttled = 0; // requests that were refused for that reason

    bool operator==(const Stats &) const = default;
};

// How far one request, which is not retried, got.
struct ConnectionReport {
    enum class Step { NameLookup, Connect, Tls, Reply, Done };

    Step reached = Step::NameLookup; // the step that failed, or Done
    std::optional<Error> error;      // why it failed
    std::string endpoint;            // normalised
    std::string address;             // of the server or the proxy, if it was connected to
    bool tls = false;                // the endpoint is https
    // The service's clock minus ours, to within a second or so. Unset if the reply had no Date.
    std::optional<int64_t> clock_skew_ms;
    // The error in the reply, such as Unauthorized or NoPermission. `reached` is still Done.
    std::optional<Error> service_error;
};

} // namespace datahub::client
