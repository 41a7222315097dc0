#include "datahub_fdw/client/settings.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

constexpr size_t longest_host = 253;

bool is_word_character(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

bool is_host(std::string_view host)
{
    if (host.size() > 2 && host.front() == '[' && host.back() == ']')
        return host.find_first_not_of("0123456789abcdef:.", 1) == host.size() - 1;
    return !host.empty() && host.size() <= longest_host &&
           std::all_of(host.begin(), host.end(),
                       [](char c) { return is_word_character(c) || c == '-' || c == '.'; });
}

// The endpoint is not quoted: a wrong one may hold a password.
[[noreturn]] void fail_endpoint(const char *detail)
{
    throw Error(ErrorKind::BadSetting, "invalid DataHub endpoint", detail,
                "An endpoint looks like https://dh-cn-hangzhou.aliyuncs.com.");
}

} // namespace

std::string normalize_endpoint(std::string_view endpoint)
{
    const std::string text = to_lower(trim(endpoint));
    std::string_view rest = text;
    std::string scheme = "https";
    if (const size_t end = rest.find("://"); end != std::string_view::npos) {
        scheme = rest.substr(0, end);
        rest.remove_prefix(end + 3);
    }
    if (scheme != "http" && scheme != "https")
        fail_endpoint("Its scheme must be http or https.");
    while (rest.ends_with('/'))
        rest.remove_suffix(1);
    if (rest.find('@') != std::string_view::npos)
        fail_endpoint("It must not hold a user name or password; keys go in the user mapping.");
    if (rest.find_first_of("/?#") != std::string_view::npos)
        fail_endpoint("It must not have a path or a query.");

    const size_t colon = rest.ends_with(']') ? std::string_view::npos : rest.rfind(':');
    if (!is_host(rest.substr(0, colon)))
        fail_endpoint("Its host name is missing or has a character that is not allowed.");
    if (colon != std::string_view::npos &&
        parse_number<uint16_t>(rest.substr(colon + 1)).value_or(0) == 0)
        fail_endpoint("Its port must be a number from 1 to 65535.");
    return scheme + "://" + std::string(rest);
}

void check_name(std::string_view what, std::string_view name)
{
    if (name.empty() || name.size() > limits::name_length ||
        !std::all_of(name.begin(), name.end(), is_word_character))
        throw Error(ErrorKind::BadSetting,
                    fmt::format("invalid DataHub {} name {}", what, in_quotes(name)), {},
                    "A name has 1 to 128 ASCII letters, digits and underscores.");
}

std::string clean_header_value(std::string_view option, std::string_view value)
{
    value = trim(value);
    if (!std::all_of(value.begin(), value.end(), [](char c) { return c >= ' ' && c <= '~'; }))
        throw Error(ErrorKind::BadSetting, fmt::format("invalid character in {}", option),
                    "It holds a line break, a control character or one that is not ASCII.",
                    "Copy the value again, without anything around it.");
    return std::string(value);
}

} // namespace datahub::client
