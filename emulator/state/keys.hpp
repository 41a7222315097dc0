#pragma once

#include "server/message.hpp"

#include <map>
#include <set>
#include <string>

namespace datahub::emulator {

struct Key {
    std::string secret;
    std::string security_token{};
    int64_t expires_at = INT64_MAX;
    std::set<std::string> denied{}; // actions, or "*"

    // Throws unless the request is signed with this key, and the key still holds at `now`.
    void verify(const Request &request, int64_t now) const;
    void permit(std::string_view action) const;
};

// By access id.
using Keys = std::map<std::string, Key>;

// Empty if the request names none.
std::string access_id_of(const Request &request);
Key find_key(const Keys &keys, const Request &request);
// `mode` is the setting date_check.
void check_date(const Request &request, int64_t now, std::string_view mode);

} // namespace datahub::emulator
