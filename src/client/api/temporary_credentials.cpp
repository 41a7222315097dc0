#include "datahub_fdw/client/api/temporary_credentials.hpp"

namespace datahub::client {

namespace {

using namespace std::chrono_literals;

constexpr Clock::duration shortest_pause = 100ms;
// If DataHub refuses new credentials too, the cause is elsewhere, and more of them would not help.
constexpr Clock::duration refusal_memory = 10s;

} // namespace

TemporaryCredentials &TemporaryCredentials::shared_by(const CredentialIssuer &issuer,
                                                      CredentialsKind kind)
{
    // Never destroyed, since the I/O thread may outlive the static objects.
    static auto *const all =
        new std::map<std::pair<CredentialsKind, std::string>, TemporaryCredentials>;
    return (*all)[{kind, issuer.endpoint()}];
}

Task<> TemporaryCredentials::refresh(const CredentialIssuer &issuer)
{
    const Clock::time_point now = Clock::now();
    if (!have_expired()) {
        if (now < renew_at_)
            co_return;
        // Other requests go on with the old keys meanwhile. If this one fails or is cancelled, the
        // next try comes at this time.
        renew_at_ = now + std::max(shortest_pause, (expires_at_ - now) / 8);
    }

    Gate::Pass pass(renewal_);
    co_await pass.admission();
    // Those who have waited for a renewal share its outcome.
    if (attempted_at_ < now)
        co_await renew(issuer);
    if (have_expired() && failure_)
        throw Error(*failure_);
}

Task<> TemporaryCredentials::renew(const CredentialIssuer &issuer)
{
    try {
        const IssuedCredentials issued = co_await issuer.issue();
        keys_ = issued.keys;
        expires_at_ = Clock::now() + issued.lifetime;
        renew_at_ = expires_at_ - issued.lifetime / 2;
        failure_.reset();
    } catch (const Error &error) {
        failure_ = error;
    }
    attempted_at_ = Clock::now();
}

bool TemporaryCredentials::note_refusal(const Credentials &used)
{
    if (keys_ != used || have_expired())
        return true;
    if (refused_at_ > Clock::now() - refusal_memory)
        return false;
    expires_at_ = refused_at_ = Clock::now();
    return true;
}

} // namespace datahub::client
