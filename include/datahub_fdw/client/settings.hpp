// The settings of a client, and the checks on what users type into them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "datahub_fdw/client/error.hpp"

namespace datahub::client {

// The option `credentials`, in the order of its keywords.
enum class CredentialsKind { Environment, EcsRole, Oidc };

struct Settings {
    std::string endpoint; // as the user typed it
    std::chrono::milliseconds connect_timeout{10'000};
    std::chrono::milliseconds request_timeout{60'000}; // for one attempt
    int max_retries = 8;
    std::string ca_file;
    // White space around these three is ignored.
    std::string access_id;
    std::string access_key;
    std::string security_token;
    std::string credentials_file;                 // wins over the three; read again when it changes
    std::optional<CredentialsKind> credentials{}; // wins over all four
    std::string credentials_endpoint{};           // empty for Alibaba Cloud's own

    bool operator==(const Settings &) const = default;
};

// Returns "scheme://host[:port]", or throws BadSetting.
std::string normalize_endpoint(std::string_view endpoint);
// Throws BadSetting unless the name is 1 to 128 letters, digits and underscores. `what` is
// "project", "topic" or "field".
void check_name(std::string_view what, std::string_view name);
// Returns the value without the white space around it. Throws BadSetting, which names the option
// and never the value, if the rest cannot go into a header.
std::string clean_header_value(std::string_view option, std::string_view value);

// What a client reports about its own requests.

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
