#pragma once

#include "server/message.hpp"
#include "state/state.hpp"

namespace datahub::emulator {

constexpr std::string_view control_prefix = "/_emulator/";

// Answers a request under control_prefix. These need no signature.
Response answer_control(State &state, const Request &request);

// The routes that add and list records. Each returns the JSON of its reply.
namespace control {

std::string publish(State &state, const Json &keys);
std::string load(State &state, const Json &keys, std::string_view rows);
std::string list_records(State &state, const Json &keys);

} // namespace control

} // namespace datahub::emulator
