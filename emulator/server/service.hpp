#pragma once

#include "server/http.hpp"
#include "server/state.hpp"

namespace datahub::emulator {

// Answers a request to the service: checks it, lets the faults at it, carries it out, counts it.
Response answer_client(State &state, const Request &request);
// Only carries it out. `path` is the request's, less a prefix.
Response answer_unchecked(State &state, const Request &request, std::string_view path);

// The exception in flight as the service would report it.
ApiError current_error();
Response error_response(const ApiError &error, const std::string &encoding = "");

} // namespace datahub::emulator
