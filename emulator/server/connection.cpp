#include "server/connection.hpp"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>

namespace datahub::emulator {

TlsContext load_tls_context(const std::string &certificate_file, const std::string &key_file)
{
    TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
    if (context &&
        SSL_CTX_use_certificate_chain_file(context.get(), certificate_file.c_str()) == 1 &&
        SSL_CTX_use_PrivateKey_file(context.get(), key_file.c_str(), SSL_FILETYPE_PEM) == 1 &&
        SSL_CTX_check_private_key(context.get()) == 1)
        return context;
    char reason[256];
    ERR_error_string_n(ERR_get_error(), reason, sizeof reason);
    throw std::runtime_error(
        fmt::format("cannot use {} and {}: {}", certificate_file, key_file, reason));
}

Connection::Connection(int socket, SSL_CTX *tls_context) : socket_(socket)
{
    const int on = 1;
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    // An idle client keeps its connection, and costs nothing meanwhile.
    const timeval never{};
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &never, sizeof never);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &never, sizeof never);
    if (tls_context) {
        tls_ = SSL_new(tls_context);
        alive_ = tls_ && SSL_set_fd(tls_, socket) == 1 && SSL_accept(tls_) == 1;
    }
}

Connection::~Connection()
{
    flush();
    if (tls_ && alive_)
        SSL_shutdown(tls_);
    SSL_free(tls_);
    close(socket_);
}

void Connection::hang_up()
{
    flush();
    alive_ = false;
}

ssize_t Connection::read(char *data, size_t size)
{
    if (unread_.empty()) {
        flush(); // the client may be waiting for "100 Continue"
        if (!alive_)
            return -1;
        const ssize_t got = tls_ ? SSL_read(tls_, input_.data(), buffer_bytes)
                                 : recv(socket_, input_.data(), buffer_bytes, 0);
        alive_ = got > 0;
        unread_ = {input_.data(), alive_ ? static_cast<size_t>(got) : 0};
    }
    alive_ = alive_ && allowed_ > 0;
    if (!alive_)
        return -1;
    size = unread_.copy(data, std::min(size, allowed_));
    unread_.remove_prefix(size);
    allowed_ -= size;
    return static_cast<ssize_t>(size);
}

ssize_t Connection::write(const char *data, size_t size)
{
    if (output_.size() + size <= buffer_bytes) {
        output_.append(data, size);
    } else {
        flush();
        send_all({data, size});
    }
    return alive_ ? static_cast<ssize_t>(size) : -1;
}

void Connection::flush()
{
    send_all(output_);
    output_.clear();
}

void Connection::send_all(std::string_view bytes)
{
    while (alive_ && !bytes.empty()) {
        const int size = static_cast<int>(std::min<size_t>(bytes.size(), INT32_MAX));
        const ssize_t sent =
            tls_ ? SSL_write(tls_, bytes.data(), size) : send(socket_, bytes.data(), size, 0);
        alive_ = sent > 0;
        bytes.remove_prefix(alive_ ? sent : 0);
    }
}

bool Connection::pause(int ms, int wake_fd)
{
    flush();
    std::array<pollfd, 2> waits = {{{socket_, POLLRDHUP, 0}, {wake_fd, POLLIN, 0}}};
    while (alive_ && poll(waits.data(), waits.size(), ms) < 0 && errno == EINTR) {
    }
    alive_ = alive_ && waits[0].revents == 0;
    return alive_;
}

} // namespace datahub::emulator
