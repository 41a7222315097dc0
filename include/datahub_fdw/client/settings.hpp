// The settings of a client, and the checks on what users type into them.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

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

} // namespace datahub::client
