#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include <fmt/core.h>

namespace datahub::emulator {

// An answer of the service other than success. `code` is DataHub's ErrorCode.
struct ApiError : std::runtime_error {
    ApiError(std::string error_code, const std::string &message, int http_status = 0)
        : std::runtime_error(message), code(std::move(error_code)), status(http_status)
    {
    }

    std::string code;
    int status; // 0 for the usual status of the code
};

template <typename... Values>
[[noreturn]] void invalid_parameter(fmt::format_string<Values...> message, Values &&...values)
{
    throw ApiError("InvalidParameter", fmt::format(message, std::forward<Values>(values)...));
}

template <typename... Values>
[[noreturn]] void malformed_record(fmt::format_string<Values...> message, Values &&...values)
{
    throw ApiError("MalformedRecord", fmt::format(message, std::forward<Values>(values)...));
}

inline ApiError limit_exceeded()
{
    return {"LimitExceeded", "The query rate or throughput rate is exceeded."};
}

} // namespace datahub::emulator
