// The checksummed frame around protobuf messages.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace datahub::client {

inline constexpr std::string_view frame_magic = "DHUB";

uint32_t crc32c(std::string_view bytes);

std::string frame(std::string_view message);
// Returns the message. Throws BadReply.
std::string_view unframe(std::string_view body);

} // namespace datahub::client
