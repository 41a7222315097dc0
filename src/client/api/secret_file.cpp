#include "datahub_fdw/client/api/secret_file.hpp"

#include <cerrno>
#include <system_error>

#include <fcntl.h>
#include <unistd.h>

namespace datahub::client {

std::string read_secret_file(const std::string &path, size_t max_size)
{
    std::string content(max_size, '\0');
    const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    const ssize_t length = fd < 0 ? -1 : read(fd, content.data(), max_size);
    const int error = errno;
    if (fd >= 0)
        close(fd);
    if (length < 0)
        throw std::system_error(error, std::generic_category());
    content.resize(length);
    return content;
}

} // namespace datahub::client
