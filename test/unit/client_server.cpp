#include "client_server.hpp"

#include <array>
#include <stdexcept>

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "datahub_fdw/client/codec/json.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client::test {

namespace {

bool receive_more(int socket, std::string &buffer)
{
    std::array<char, 16384> chunk{};
    const ssize_t size = recv(socket, chunk.data(), chunk.size(), 0);
    if (size > 0)
        buffer.append(chunk.data(), size);
    return size > 0;
}

std::optional<Received> receive_request(int socket)
{
    std::string buffer;
    while (buffer.find("\r\n\r\n") == std::string::npos) {
        if (!receive_more(socket, buffer))
            return std::nullopt;
    }
    const size_t end = buffer.find("\r\n\r\n");
    Received request{buffer.substr(0, end + 2), buffer.substr(end + 4)};
    while (request.body.size() <
           parse_number<size_t>(request.header("Content-Length")).value_or(0)) {
        if (!receive_more(socket, request.body))
            return std::nullopt;
    }
    return request;
}

} // namespace

std::string Received::header(const std::string &name) const
{
    const size_t line = head.find("\r\n" + name + ": ");
    if (line == std::string::npos)
        return "";
    const size_t start = line + name.size() + 4;
    return head.substr(start, head.find('\r', start) - start);
}

std::string http_reply(int status, std::string_view body, const std::string &headers)
{
    return "HTTP/1.1 " + std::to_string(status) + " Status\r\nx-datahub-request-id: request-1\r\n" +
           headers + "Content-Length: " + std::to_string(body.size()) + "\r\n\r\n" +
           std::string(body);
}

std::string error_reply(std::string_view code, std::string_view message, int status)
{
    return http_reply(status,
                      JsonObject().add("ErrorCode", code).add("ErrorMessage", message).text());
}

ScriptedServer::ScriptedServer(Script script)
    : script_(std::move(script)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0))
{
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof address;
    auto *generic = reinterpret_cast<sockaddr *>(&address);
    if (bind(listener_, generic, size) != 0 || listen(listener_, SOMAXCONN) != 0 ||
        getsockname(listener_, generic, &size) != 0)
        throw std::runtime_error("could not listen on loopback");
    port_ = ntohs(address.sin_port);
    acceptor_ = std::thread([this] { accept_all(); });
}

ScriptedServer::ScriptedServer(std::vector<std::string> replies)
    : ScriptedServer([replies = std::move(replies), next = size_t{0}](const Received &) mutable {
          return replies[std::min(next++, replies.size() - 1)];
      })
{
}

ScriptedServer::~ScriptedServer()
{
    ::shutdown(listener_, SHUT_RDWR);
    acceptor_.join();
    close(listener_);
    for (auto &[socket, thread] : peers_) {
        ::shutdown(socket, SHUT_RDWR);
        thread.join();
        close(socket);
    }
}

std::vector<Received> ScriptedServer::requests()
{
    const std::lock_guard lock(mutex_);
    return requests_;
}

void ScriptedServer::accept_all()
{
    for (int socket = 0; (socket = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
        ++connections_;
        ++open_connections_;
        peers_.emplace_back(socket, std::thread([this, socket] { serve(socket); }));
    }
}

void ScriptedServer::serve(int socket)
{
    while (const auto request = receive_request(socket)) {
        std::unique_lock lock(mutex_);
        requests_.push_back(*request);
        const std::string reply = script_(*request);
        lock.unlock();
        send(socket, reply.data(), reply.size(), MSG_NOSIGNAL);
        if (reply.find("\r\nConnection: close\r\n") != std::string::npos)
            break;
    }
    ::shutdown(socket, SHUT_RDWR);
    --open_connections_;
}

} // namespace datahub::client::test
