#pragma once

#include <stdexcept>
#include <string>
#include <utility>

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

[[noreturn]] inline void invalid_parameter(const std::string &message)
{
    throw ApiError("InvalidParameter", message);
}

[[noreturn]] inline void malformed_record(const std::string &message)
{
    throw ApiError("MalformedRecord", message);
}

inline ApiError limit_exceeded()
{
    return {"LimitExceeded", "The query rate or throughput rate is exceeded."};
}

} // namespace datahub::emulator
