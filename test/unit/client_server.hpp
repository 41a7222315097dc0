// An HTTP server on loopback that sends whatever a test says, however wrong.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace datahub::client::test {

struct Received {
    std::string head; // the request line and the headers
    std::string body;

    std::string header(const std::string &name) const;
};

// `headers` are whole lines.
std::string http_reply(int status, std::string_view body, const std::string &headers = "");
std::string error_reply(std::string_view code, std::string_view message = "no", int status = 400);

class ScriptedServer {
public:
    // Gives the raw reply. With none, the request is left waiting. One call runs at a time.
    using Script = std::function<std::string(const Received &)>;

    explicit ScriptedServer(Script script);
    // Gives these in turn, and the last for ever.
    explicit ScriptedServer(std::vector<std::string> replies);
    ScriptedServer(const ScriptedServer &) = delete;
    ScriptedServer &operator=(const ScriptedServer &) = delete;
    ~ScriptedServer();

    std::string endpoint() const { return "http://127.0.0.1:" + std::to_string(port_); }
    int port() const { return port_; }
    std::vector<Received> requests();
    int connections() const { return connections_; }
    int open_connections() const { return open_connections_; }

private:
    void accept_all();
    void serve(int socket);

    Script script_;
    int listener_;
    int port_ = 0;
    std::atomic<int> connections_{0};
    std::atomic<int> open_connections_{0};
    std::mutex mutex_;
    std::vector<Received> requests_;
    std::list<std::pair<int, std::thread>> peers_;
    std::thread acceptor_;
};

} // namespace datahub::client::test
