#include "state/keys.hpp"

#include "error.hpp"
#include "limits.hpp"
#include "store/clock.hpp"
#include "text.hpp"

#include <openssl/hmac.h>

namespace datahub::emulator {
namespace {

constexpr std::string_view scheme = "DATAHUB ";

[[noreturn]] void unauthorized(const std::string &message)
{
    throw ApiError("Unauthorized", message);
}

std::string signed_text(const Request &request)
{
    std::string text = request.method + '\n' + request.header("content-type") + '\n' +
                       request.header("date") + '\n';
    for (const auto &[name, value] : request.headers)
        if (name.starts_with("x-datahub-"))
            text.append(name).append(":").append(value).append("\n");
    text += request.path;
    const char *separator = "?";
    for (const auto &[name, value] : request.query)
        text.append(std::exchange(separator, "&"))
            .append(name)
            .append(value.empty() ? "" : "=")
            .append(value);
    return text;
}

std::string sign(const std::string &secret, const std::string &text)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    if (!HMAC(EVP_sha1(), secret.data(), static_cast<int>(secret.size()),
              reinterpret_cast<const unsigned char *>(text.data()), text.size(), digest, &size))
        throw ApiError("InternalServerError", "OpenSSL offers no HMAC-SHA1.");
    return to_base64({reinterpret_cast<const char *>(digest), size});
}

} // namespace

std::string access_id_of(const Request &request)
{
    const std::string authorization = request.header("authorization");
    const size_t colon = authorization.rfind(':');
    if (!authorization.starts_with(scheme) || colon == std::string::npos)
        return "";
    return authorization.substr(scheme.size(), colon - scheme.size());
}

Key find_key(const Keys &keys, const Request &request)
{
    const std::string access_id = access_id_of(request);
    if (access_id.empty())
        unauthorized("The Authorization header is missing or malformed.");
    const auto found = keys.find(access_id);
    if (found == keys.end())
        unauthorized("The access id does not exist.");
    return found->second;
}

void Key::verify(const Request &request, int64_t now) const
{
    if (!request.header("authorization").ends_with(':' + sign(secret, signed_text(request))))
        unauthorized("The signature does not match.");
    if (request.header("x-datahub-security-token") != security_token)
        unauthorized("The security token is missing or does not belong to the access id.");
    if (now >= expires_at)
        throw ApiError("ExpiredAccessToken", "The security token has expired.");
}

void Key::permit(std::string_view action) const
{
    if (denied.contains("*") || denied.contains(std::string(action)))
        throw ApiError("NoPermission", fmt::format("The policy does not allow {}.", action));
}

void check_date(const Request &request, int64_t now, std::string_view mode)
{
    if (mode == "off")
        return;
    const auto date = parse_http_date(request.header("date"));
    if (!date)
        unauthorized("The Date header is missing or malformed.");
    const auto near = [&](int64_t time) {
        return std::abs(*date - time) <= limits::clock_tolerance_ms;
    };
    if (!near(now) && !(mode == "either" && near(Clock::machine_time())))
        unauthorized("The request has expired.");
}

} // namespace datahub::emulator
