// cpp-httplib accepts, parses and replies. Connections are ours: its own loop polls idle ones a
// hundred times a second, and gives a handler no way to notice that its client has left.
#include "server/http.hpp"

#include "limits.hpp"
#include "server/connection.hpp"
#include "text.hpp"

#include <httplib.h>

#include <atomic>
#include <cstdio>
#include <thread>

#include <fmt/core.h>

namespace datahub::emulator {
namespace {

std::atomic<size_t> connections_ever;
std::atomic<size_t> connections_open;

// The pure virtual functions differ between versions of cpp-httplib. These are those of all,
// so none can be marked as an override.
// NOLINTBEGIN(modernize-use-override)
class ConnectionStream final : public httplib::Stream {
public:
    explicit ConnectionStream(Connection &connection) : connection_(connection) {}

    ssize_t read(char *data, size_t size) { return connection_.read(data, size); }
    ssize_t write(const char *data, size_t size) { return connection_.write(data, size); }
    // Some versions refuse a descriptor too high for select(), which is never called on this one.
    socket_t socket() const { return INVALID_SOCKET; }
    bool is_readable() const { return connection_.alive(); }
    bool is_writable() const { return connection_.alive(); }
    bool wait_readable() const { return connection_.alive(); }
    bool wait_writable() const { return connection_.alive(); }
    void get_remote_ip_and_port(std::string &, int &) const {}
    void get_local_ip_and_port(std::string &, int &) const {}
    time_t duration() const { return 0; }

private:
    Connection &connection_;
};
// NOLINTEND(modernize-use-override)

class ThreadPerConnection final : public httplib::TaskQueue {
public:
    // void in older versions, bool in newer
    using Result = decltype(std::declval<TaskQueue>().enqueue(nullptr));

    Result enqueue(std::function<void()> task) override
    {
        // When the system has no thread to give, later connections wait in the backlog.
        for (;;) {
            try {
                std::thread(task).detach();
                return static_cast<Result>(true);
            } catch (const std::system_error &) {
                std::this_thread::sleep_for(std::chrono::milliseconds(10));
            }
        }
    }

    void shutdown() override {}
};

// What the thread of a connection is working on.
struct Exchange {
    Connection &connection;
    Request request{};
    bool answered = false;
};
thread_local Exchange *current_exchange;

// Takes the headers away from cpp-httplib, except those that frame the body. Otherwise it
// would act on Content-Encoding, Accept-Encoding and Content-Type, which DataHub uses its own way.
void take_head(httplib::Request &from, Request &to)
{
    to.method = from.method;
    to.path = from.target.substr(0, from.target.find('?'));
    to.query.insert(from.params.begin(), from.params.end());
    httplib::Headers framing;
    for (const auto &[given_name, value] : from.headers) {
        const std::string name = lower(given_name);
        to.headers.emplace(name, value);
        if (name == "content-length" || name == "transfer-encoding" || name == "expect" ||
            name == "connection")
            framing.emplace(given_name, value);
    }
    if (!framing.count("Content-Length") && !framing.count("Transfer-Encoding"))
        framing.emplace("Content-Length", "0");
    from.headers = std::move(framing);
    from.ranges.clear();
    from.path = "/";
    // Older versions leave the body of a GET unread.
    if (from.method != "HEAD")
        from.method = "POST";
}

bool send_piece(const Response &response, Connection &connection, size_t offset,
                httplib::DataSink &sink)
{
    const std::string_view wanted =
        std::string_view(response.body->bytes).substr(0, response.cut_after);
    const std::string_view piece = wanted.substr(offset, response.piece_bytes);
    if (piece.empty() || (response.before_piece && !response.before_piece())) {
        connection.hang_up();
        return false;
    }
    return sink.write(piece.data(), piece.size());
}

void hand_over(Response from, Connection &connection, httplib::Response &to)
{
    const size_t size = from.body->bytes.size();
    // With no body to cut short, the head is what goes missing.
    if (from.drop || (size == 0 && from.cut_after != SIZE_MAX))
        connection.hang_up();
    to.status = from.status;
    for (const auto &[name, value] : from.headers)
        to.set_header(name, value);
    if (!from.body->encoding.empty()) {
        to.set_header("Content-Encoding", from.body->encoding);
        to.set_header("x-datahub-content-raw-size", std::to_string(from.body->raw_size));
    }
    const std::string type = from.content_type;
    if (size == 0)
        return to.set_content("", type);
    to.set_content_provider(
        size, type,
        [response = std::move(from), &connection](size_t offset, size_t, httplib::DataSink &sink) {
            return send_piece(response, connection, offset, sink);
        });
}

class Server final : public httplib::Server {
public:
    Server(const httplib::Server::Handler &handler, TlsContext tls);
    // Returns the port.
    int bind(const std::string &host, int port);

private:
    bool process_and_close_socket(socket_t socket) override;
    bool serve_request(Connection &connection);

    template <typename Self, typename Setup>
    static bool process(Self &self, httplib::Stream &stream, bool &closed, const Setup &setup)
    {
        // Newer versions also take the two addresses.
        if constexpr (requires { self.process_request(stream, false, closed, setup); })
            return self.process_request(stream, false, closed, setup);
        else
            return self.process_request(stream, "", 0, "", 0, false, closed, setup);
    }

    TlsContext tls_;
};

Server::Server(const httplib::Server::Handler &handler, TlsContext tls) : tls_(std::move(tls))
{
    new_task_queue = [] { return new ThreadPerConnection; };
    set_payload_max_length(limits::body_bytes);
    // Clients may go by the Keep-Alive header that these two make.
    set_keep_alive_max_count(INT32_MAX);
    set_keep_alive_timeout(time_t{24} * 60 * 60);
    // The default, SO_REUSEPORT, would let two emulators share a port unawares.
    set_socket_options([](socket_t socket) {
        const int on = 1;
        setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    Post("/", handler);
}

int Server::bind(const std::string &host, int port)
{
    const int bound = port == 0 ? bind_to_any_port(host) : bind_to_port(host, port) ? port : -1;
    // The library listens with a backlog of 5.
    if (bound < 0 || ::listen(svr_sock_, SOMAXCONN) != 0)
        throw std::runtime_error(fmt::format(
            "cannot listen on {}:{}: the port is in use or the address is not this machine's", host,
            port));
    return bound;
}

bool Server::serve_request(Connection &connection)
{
    Exchange exchange{connection};
    current_exchange = &exchange;
    ConnectionStream stream(connection);
    connection.allow(limits::head_bytes);
    bool closed = false;
    const bool sent = process(*this, stream, closed, [&](httplib::Request &request) {
        take_head(request, exchange.request);
        // Chunks and their framing have no stated length.
        connection.allow(2 * limits::body_bytes);
    });
    connection.flush();
    current_exchange = nullptr;
    // After a request that did not parse, nobody knows where the next one starts.
    return sent && !closed && exchange.answered && connection.alive();
}

bool Server::process_and_close_socket(socket_t socket)
{
    connections_ever++;
    connections_open++;
    try {
        Connection connection(socket, tls_.get());
        while (serve_request(connection)) {
        }
    } catch (const std::exception &error) {
        std::fprintf(stderr, "datahub-emulator: dropped a connection: %s\n", error.what());
    }
    connections_open--;
    return true;
}

} // namespace

void serve(const ListenOptions &options, const Handler &handler)
{
    const auto answer = [&](const httplib::Request &request, httplib::Response &response) {
        Exchange &exchange = *current_exchange;
        exchange.request.body = request.body;
        exchange.request.peer = &exchange.connection;
        hand_over(handler(exchange.request), exchange.connection, response);
        exchange.answered = true;
    };
    const bool tls = !options.tls_certificate.empty();
    Server server(answer,
                  tls ? load_tls_context(options.tls_certificate, options.tls_key) : nullptr);
    const int port = server.bind(options.host, options.port);
    const bool ipv6 = options.host.find(':') != std::string::npos;
    std::printf("%s://%s:%d\n", tls ? "https" : "http",
                (ipv6 ? "[" + options.host + "]" : options.host).c_str(), port);
    std::fflush(stdout);
    server.listen_after_bind();
    throw std::runtime_error("cannot accept connections");
}

ConnectionCounts connection_counts()
{
    return {connections_ever, connections_open};
}

} // namespace datahub::emulator
