#pragma once

#include "server/message.hpp"

namespace datahub::emulator {

struct ListenOptions {
    std::string host;
    int port = 0;
    std::string tls_certificate; // empty for plain HTTP
    std::string tls_key;
};

using Handler = std::function<Response(const Request &)>;

// Prints the endpoint, then serves for ever with a thread for each connection. Throws if it cannot.
void serve(const ListenOptions &options, const Handler &handler);

struct ConnectionCounts {
    size_t ever;
    size_t open;
};
ConnectionCounts connection_counts();

} // namespace datahub::emulator
