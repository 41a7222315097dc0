// Where keys come from, other than the user mapping: a file, the environment, an ECS role or OIDC.
#pragma once

#include <memory>
#include <string>

#include "datahub_fdw/client/io/task.hpp"
#include "datahub_fdw/client/settings.hpp"

namespace datahub::client {

// Reads at most so many bytes of a file that holds keys or a token. It never waits, as it might for
// a named pipe. Throws std::system_error.
std::string read_secret_file(const std::string &path, size_t max_size);

// Where the option `credentials` gets keys: the environment, an ECS instance's metadata service, or
// STS in exchange for an OIDC token. The variables are those that Alibaba Cloud's SDKs read.

struct Credentials {
    std::string access_id;
    std::string access_key;
    std::string security_token;

    bool operator==(const Credentials &) const = default;
};

struct IssuedCredentials {
    Credentials keys;
    Clock::duration lifetime;
};

// The environment is read on the caller's thread alone, since that thread may change it.
Credentials credentials_from_environment();

class CredentialIssuer {
public:
    // For EcsRole and Oidc. It reads the environment, contacts nothing, and throws BadSetting.
    static std::unique_ptr<CredentialIssuer> create(const Settings &settings);
    virtual ~CredentialIssuer() = default;

    const std::string &endpoint() const { return endpoint_; }

    // One attempt. Its errors quote no reply, apart from the code of a refusal.
    Task<IssuedCredentials> issue() const;

protected:
    CredentialIssuer(const char *name, const Settings &settings, std::string_view default_endpoint);

    virtual Task<IssuedCredentials> ask() const = 0;
    virtual const char *advice() const = 0;

    const char *const name_;
    const std::string endpoint_;
    Settings transport_; // timeouts and ca_file
};

} // namespace datahub::client
