// DataHub's request signature.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "datahub_fdw/client/io/http.hpp"

namespace datahub::client {

// "Fri, 25 Dec 2026 09:15:08 GMT"
std::string http_date(int64_t time_ms);

// What follows "DATAHUB <access id>:" in the Authorization header.
std::string sign(const HttpRequest &request, std::string_view access_key);

// OpenSSL sets itself up at its first use. If memory is short then, the process can never sign, so
// call this when it starts.
void prepare_signing() noexcept;

} // namespace datahub::client
