#pragma once

#include "server/message.hpp"
#include "state/state.hpp"

namespace datahub::emulator {

// Answers a request to the service: checks it, applies the faults, runs it and counts it.
Response answer_client(State &state, const Request &request);
// Runs a request with no checks or faults. `path` is the request's path without the prefix.
Response answer_unchecked(State &state, const Request &request, std::string_view path);

// The exception in flight as the service would report it.
ApiError current_error();
Response error_response(const ApiError &error, const std::string &encoding = "");

} // namespace datahub::emulator
