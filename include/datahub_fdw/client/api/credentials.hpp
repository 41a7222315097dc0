// The keys that sign requests, from the settings, a file that may be rotated, or an issuer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "datahub_fdw/client/api/issuers.hpp"
#include "datahub_fdw/client/error.hpp"

namespace datahub::client {

// Credentials that expire, shared by all the clients of a process that have one issuer.
//
// They are renewed by the first request after half of their lifetime. If the issuer is down then,
// the old ones stay in use, and it is asked again each time an eighth of what remains has passed.
// With credentials for an hour, an outage of the issuer goes unnoticed unless it lasts 30 minutes.

class TemporaryCredentials {
public:
    // For the caller's thread. The result lasts as long as the process, and is for the I/O thread.
    static TemporaryCredentials &shared_by(const CredentialIssuer &issuer, CredentialsKind kind);

    // Makes keys() fit for use, or throws the issuer's error.
    Task<> refresh(const CredentialIssuer &issuer);
    const Credentials &keys() const { return keys_; }

    // DataHub has refused `used`. Tells whether refresh() may now give something else.
    bool note_refusal(const Credentials &used);

private:
    bool have_expired() const { return Clock::now() >= expires_at_; }
    Task<> renew(const CredentialIssuer &issuer);

    static constexpr Clock::time_point long_ago = Clock::time_point::min();

    Credentials keys_;
    Clock::time_point renew_at_ = long_ago;
    Clock::time_point expires_at_ = long_ago;
    Clock::time_point refused_at_ = long_ago;
    Gate renewal_{1};
    // When the last renewal ended, and its error if it failed.
    Clock::time_point attempted_at_ = long_ago;
    std::optional<Error> failure_;
};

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
