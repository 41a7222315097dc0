// The issuers' default addresses, as strings. Creating an issuer contacts nothing.
#include <cstdlib>

#include <gtest/gtest.h>

#include "datahub_fdw/client/api/issuers.hpp"

namespace datahub::client::test {
namespace {

std::string default_endpoint(CredentialsKind kind)
{
    Settings settings;
    settings.credentials = kind;
    return CredentialIssuer::create(settings)->endpoint();
}

TEST(CredentialIssuers, DefaultToAlibabaCloudsAddresses)
{
    for (const char *name : {"ALIBABA_CLOUD_ROLE_ARN", "ALIBABA_CLOUD_OIDC_PROVIDER_ARN",
                             "ALIBABA_CLOUD_OIDC_TOKEN_FILE"})
        setenv(name, "unused", 1);
    unsetenv("ALIBABA_CLOUD_STS_REGION");
    unsetenv("ALIBABA_CLOUD_VPC_ENDPOINT_ENABLED");
    EXPECT_EQ(default_endpoint(CredentialsKind::EcsRole), "http://100.100.100.200");
    EXPECT_EQ(default_endpoint(CredentialsKind::Oidc), "https://sts.aliyuncs.com");

    setenv("ALIBABA_CLOUD_STS_REGION", "cn-beijing", 1);
    EXPECT_EQ(default_endpoint(CredentialsKind::Oidc), "https://sts.cn-beijing.aliyuncs.com");
    setenv("ALIBABA_CLOUD_VPC_ENDPOINT_ENABLED", "TRUE", 1);
    EXPECT_EQ(default_endpoint(CredentialsKind::Oidc), "https://sts-vpc.cn-beijing.aliyuncs.com");
}

} // namespace
} // namespace datahub::client::test
