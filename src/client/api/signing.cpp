#include "datahub_fdw/client/api/signing.hpp"

#include <array>
#include <cerrno>
#include <cstdio>
#include <ctime>
#include <map>

#include <openssl/hmac.h>

#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

std::string text_to_sign(const HttpRequest &request)
{
    std::map<std::string, std::string_view> headers;
    for (const auto &[name, value] : request.headers)
        headers[to_lower(name)] = value;

    std::string text = request.method;
    text.append("\n").append(headers["content-type"]).append("\n").append(headers["date"]);
    for (const auto &[name, value] : headers) {
        if (name.starts_with("x-datahub-"))
            text.append("\n").append(name).append(":").append(value);
    }
    return text.append("\n").append(request.path);
}

} // namespace

std::string http_date(int64_t time_ms)
{
    // strftime would follow the locale.
    static constexpr std::array days = {"Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"};
    static constexpr std::array months = {"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                          "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
    const time_t seconds = time_ms / 1000;
    tm utc{};
    gmtime_r(&seconds, &utc);
    std::array<char, 80> text{};
    std::snprintf(text.data(), text.size(), "%s, %02d %s %d %02d:%02d:%02d GMT", days[utc.tm_wday],
                  utc.tm_mday, months[utc.tm_mon], utc.tm_year + 1900, utc.tm_hour, utc.tm_min,
                  utc.tm_sec);
    return text.data();
}

std::string sign(const HttpRequest &request, std::string_view access_key)
{
    const std::string text = text_to_sign(request);
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned size = 0;
    errno = 0;
    if (HMAC(EVP_sha1(), access_key.data(), static_cast<int>(access_key.size()),
             reinterpret_cast<const unsigned char *>(text.data()), text.size(), digest.data(),
             &size) == nullptr) {
        if (errno == ENOMEM)
            throw std::bad_alloc();
        throw Error(ErrorKind::BadSetting, "could not sign a DataHub request",
                    "OpenSSL refused to compute HMAC-SHA1.");
    }
    return encode_base64({reinterpret_cast<const char *>(digest.data()), size});
}

void prepare_signing() noexcept
{
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    HMAC(EVP_sha1(), "", 0, nullptr, 0, digest.data(), nullptr);
}

} // namespace datahub::client
