// Keeps the keys of a client fresh: rereads a rotated file, and renews temporary credentials.
#include <cerrno>
#include <map>
#include <system_error>

#include <fmt/core.h>
#include <sys/stat.h>

#include "datahub_fdw/client/api/credentials.hpp"
#include "datahub_fdw/client/api/issuers.hpp"
#include "datahub_fdw/client/codec/json.hpp"
#include "datahub_fdw/client/codec/rapidjson.hpp"
#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration shortest_pause = 100ms;
// If DataHub refuses new credentials too, the cause is elsewhere, and more of them would not help.
constexpr Clock::duration refusal_memory = 10s;

// Far longer than writing a small file takes, even on a busy machine.
constexpr std::chrono::seconds rotation_grace{5};

[[noreturn]] void fail_file(const std::string &path, const std::string &problem)
{
    throw Error(ErrorKind::BadSetting,
                fmt::format("could not read credentials_file {}: {}", in_quotes(path), problem), {},
                "It must be a JSON object with AccessKeyId, AccessKeySecret and, for temporary "
                "credentials, SecurityToken, in a file that PostgreSQL can read.");
}

// Keys are ASCII, so every other character becomes one byte that clean_header_value() rejects.
// Transcoding would fail on text in a Windows code page, such as a comment in GBK.
std::string to_ascii(std::string_view content)
{
    // A newline that was appended to UTF-16 is only half of a character.
    rapidjson::MemoryStream bytes(content.data(), content.find_last_not_of("\r\n") + 1);
    rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(bytes);
    std::string text;
    while (input.Peek() != 0)
        text += static_cast<char>(std::min(input.Take(), 0x80U));
    return text;
}

std::string read_file(const std::string &path, size_t size)
{
    try {
        return read_secret_file(path, size);
    } catch (const std::system_error &error) {
        fail_file(path, error.code().message());
    }
}

} // namespace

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

Credentials parse_credentials_file(std::string_view content, const std::string &path)
{
    Json document;
    try {
        document = parse_json_object(to_ascii(content));
    } catch (const Error &) {
        fail_file(path, "it is not a valid JSON object");
    }
    // The AssumeRole call of STS wraps them.
    const Json &keys = document["Credentials"].is_null() ? document : document["Credentials"];
    const auto value = [&](const std::string &name, bool required) {
        std::string text =
            clean_header_value(fmt::format("{} in credentials_file", name), keys[name].text);
        if (text.empty() && required)
            fail_file(path, fmt::format("it has no {}", name));
        return text;
    };
    Credentials credentials;
    credentials.access_id = value("AccessKeyId", true);
    credentials.access_key = value("AccessKeySecret", true);
    credentials.security_token = value("SecurityToken", false);
    return credentials;
}

CredentialSource::CredentialSource(const Settings &settings)
{
    if (settings.credentials == CredentialsKind::Environment) {
        credentials_ = credentials_from_environment();
        return;
    }
    if (settings.credentials) {
        issuer_ = CredentialIssuer::create(settings);
        temporary_ = &TemporaryCredentials::shared_by(*issuer_, *settings.credentials);
        return;
    }
    path_ = trim(settings.credentials_file);
    if (!path_.empty())
        return;
    credentials_.access_id = clean_header_value("access_id", settings.access_id);
    credentials_.access_key = clean_header_value("access_key", settings.access_key);
    credentials_.security_token = clean_header_value("security_token", settings.security_token);
    if (credentials_.access_id.empty() || credentials_.access_key.empty())
        throw Error(ErrorKind::BadSetting,
                    std::string("user mapping has no ") +
                        (credentials_.access_id.empty() ? "access_id" : "access_key"),
                    {}, "Give it the options access_id and access_key, or credentials_file.");
}

void CredentialSource::load_if_changed()
{
    struct stat status {};
    if (stat(path_.c_str(), &status) != 0)
        fail_file(path_, std::generic_category().message(errno));
    const FileStamp stamp{status.st_ino, status.st_size, status.st_ctim.tv_sec,
                          status.st_ctim.tv_nsec};
    if (stamp == stamp_)
        return;
    if (!S_ISREG(status.st_mode))
        fail_file(path_, "it is not a regular file");
    if (static_cast<size_t>(status.st_size) > limits::credentials_bytes)
        fail_file(path_, "it is too large");
    credentials_ = parse_credentials_file(read_file(path_, status.st_size), path_);
    stamp_ = stamp;
}

Task<> CredentialSource::refresh()
{
    if (issuer_)
        co_await temporary_->refresh(*issuer_);
}

const Credentials &CredentialSource::current()
{
    if (issuer_)
        return temporary_->keys();
    if (path_.empty())
        return credentials_;
    try {
        load_if_changed();
        broken_since_.reset();
    } catch (const Error &) {
        const auto now = std::chrono::steady_clock::now();
        broken_since_ = broken_since_.value_or(now);
        if (credentials_.access_id.empty() || now - *broken_since_ > rotation_grace)
            throw;
    }
    return credentials_;
}

bool CredentialSource::renew(const Credentials &used)
{
    if (issuer_)
        return temporary_->note_refusal(used);
    stamp_ = {}; // two writes can fall within one tick of the file system's clock
    return current() != used;
}

} // namespace datahub::client
