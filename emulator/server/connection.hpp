#pragma once

#include "server/message.hpp"

#include <openssl/types.h>

#include <array>
#include <string>

namespace datahub::emulator {

using TlsContext = std::shared_ptr<SSL_CTX>;
TlsContext load_tls_context(const std::string &certificate_file, const std::string &key_file);

// An accepted socket, plain or TLS, buffered in both directions. After a failure all calls fail.
class Connection : public Peer {
public:
    Connection(int socket, SSL_CTX *tls_context);
    Connection(const Connection &) = delete;
    Connection &operator=(const Connection &) = delete;
    ~Connection() override;

    bool alive() const { return alive_; }
    // Sends what is buffered, then nothing more.
    void hang_up();
    // Reading fails once so many more bytes have been read.
    void allow(size_t bytes) { allowed_ = bytes; }

    // Both return -1 on failure.
    ssize_t read(char *data, size_t size);
    ssize_t write(const char *data, size_t size);
    void flush();
    bool pause(int ms, int wake_fd) override;

private:
    void send_all(std::string_view bytes);

    // Large enough for a TLS record, and for the head and body of a small reply to leave together.
    static constexpr size_t buffer_bytes = 16384;

    int socket_;
    SSL *tls_ = nullptr;
    bool alive_ = true;
    size_t allowed_ = 0;
    std::array<char, buffer_bytes> input_{};
    std::string_view unread_;
    std::string output_;
};

} // namespace datahub::emulator
