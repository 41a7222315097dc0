// Credentials that expire, shared by all the clients of a process that have one issuer.
//
// They are renewed by the first request after half of their lifetime. If the issuer is down then,
// the old ones stay in use, and it is asked again each time an eighth of what remains has passed.
// With credentials for an hour, an outage of the issuer goes unnoticed unless it lasts 30 minutes.
#pragma once

#include "datahub_fdw/client/api/credential_issuers.hpp"
#include "datahub_fdw/client/error.hpp"

namespace datahub::client {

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

} // namespace datahub::client
