// The keys that sign requests, from the settings, a file that may be rotated, or an issuer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "datahub_fdw/client/api/issuers.hpp"
#include "datahub_fdw/client/error.hpp"

namespace datahub::client {

class TemporaryCredentials;

// Takes UTF-8 or UTF-16, with or without a byte order mark. Throws BadSetting.
Credentials parse_credentials_file(std::string_view content, const std::string &path);

class CredentialSource {
public:
    explicit CredentialSource(const Settings &settings);

    // Comes before each request. Gets or renews temporary credentials if that is due.
    Task<> refresh();

    // Reads the file if it has changed. While a file that was once good is missing or half
    // written, as in a rotation, its last credentials stay in use for a few seconds.
    const Credentials &current();

    // After DataHub has refused `used`: tells whether the next request may have other keys.
    // It reads the file in any case.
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

    std::unique_ptr<CredentialIssuer> issuer_;
    TemporaryCredentials *temporary_ = nullptr; // if there is an issuer
    std::string path_;
    Credentials credentials_;
    FileStamp stamp_;
    std::optional<std::chrono::steady_clock::time_point> broken_since_;
};

} // namespace datahub::client
