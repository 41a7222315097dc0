// The keys that sign requests, from the settings or from a file that may be rotated.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "datahub_fdw/client/settings.hpp"

namespace datahub::client {

struct Credentials {
    std::string access_id;
    std::string access_key;
    std::string security_token;

    bool operator==(const Credentials &) const = default;
};

// Takes UTF-8 or UTF-16, with or without a byte order mark. Throws BadSetting.
Credentials parse_credentials_file(std::string_view content, const std::string &path);

class CredentialSource {
public:
    explicit CredentialSource(const Settings &settings);

    // Reads the file if it has changed. While a file that was once good is missing or half
    // written, as in a rotation, its last credentials stay in use for a few seconds.
    const Credentials &current();

    // Reads the file in any case, and tells whether it now holds something other than `used`.
    bool renew(const Credentials &used);

private:
    struct FileStamp {
        uint64_t inode = 0;
        int64_t size = -1;
        int64_t changed_seconds = 0;
        int64_t changed_nanoseconds = 0;

        bool operator==(const FileStamp &) const = default;
    };

    void load_if_changed();

    std::string path_;
    Credentials credentials_;
    FileStamp stamp_;
    std::optional<std::chrono::steady_clock::time_point> broken_since_;
};

} // namespace datahub::client
