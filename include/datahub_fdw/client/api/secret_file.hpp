// Reading a small file that holds keys or a token.
#pragma once

#include <string>

namespace datahub::client {

// At most so many bytes. It never waits, as it might for a named pipe. Throws std::system_error.
std::string read_secret_file(const std::string &path, size_t max_size);

} // namespace datahub::client
