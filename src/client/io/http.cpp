#include "datahub_fdw/client/io/http.hpp"

#include <array>
#include <memory>

#include <curl/curl.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/io/loop.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

using Step = ConnectionReport::Step;

// Load balancers commonly forget a connection after a quiet minute, without saying so.
constexpr long idle_connection_seconds = 50;
// Large enough that a page takes only a few reads.
constexpr long receive_buffer_bytes = 96 * limits::kilobyte;

class Exchange {
public:
    Exchange(const std::string &endpoint, const Settings &settings, const HttpRequest &request,
             HttpReply &reply);

    CURL *easy() const { return easy_.get(); }
    void conclude(CURLcode code);

private:
    template <class Value>
    void set(CURLoption option, Value value)
    {
        const CURLcode code = curl_easy_setopt(easy(), option, value);
        if (code == CURLE_OUT_OF_MEMORY)
            throw std::bad_alloc();
        if (code != CURLE_OK)
            throw Error(ErrorKind::BadSetting,
                        std::string("could not set up libcurl: ") + curl_easy_strerror(code));
    }

    // Exceptions must not cross libcurl.
    template <void (Exchange::*Receive)(std::string_view)>
    static size_t callback(char *data, size_t, size_t size, void *context) noexcept
    {
        auto *self = static_cast<Exchange *>(context);
        try {
            (self->*Receive)({data, size});
            return size;
        } catch (...) {
            self->callback_error_ = std::current_exception();
            return 0;
        }
    }

    void set_connection();
    void set_trust();
    void set_request();
    void add_header(const std::string &line);
    void receive_header(std::string_view line);
    void receive_body(std::string_view data);
    void check_size(size_t bytes) const;
    Step step_reached(CURLcode code) const;
    std::string cause(CURLcode code) const;
    Error timeout_error() const;
    Error transport_error(CURLcode code) const;

    const std::string &endpoint_;
    const Settings &settings_;
    const HttpRequest &request_;
    HttpReply &reply_;
    std::array<char, CURL_ERROR_SIZE> error_text_{};
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr,
                                                                         curl_slist_free_all};
    std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
    std::exception_ptr callback_error_;
    size_t header_bytes_ = 0;
    size_t announced_bytes_ = 0;
    Step last_begun_ = Step::NameLookup;
};

Exchange::Exchange(const std::string &endpoint, const Settings &settings,
                   const HttpRequest &request, HttpReply &reply)
    : endpoint_(endpoint), settings_(settings), request_(request), reply_(reply)
{
    if (!easy_)
        throw std::bad_alloc();
    set(CURLOPT_ERRORBUFFER, error_text_.data());
    set(CURLOPT_HEADERFUNCTION, &callback<&Exchange::receive_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &callback<&Exchange::receive_body>);
    set(CURLOPT_WRITEDATA, this);
    set_connection();
    if (endpoint_.starts_with("https:"))
        set_trust();
    set_request();
}

void Exchange::set_connection()
{
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    set(CURLOPT_CONNECTTIMEOUT_MS, long{settings_.connect_timeout.count()});
    set(CURLOPT_TIMEOUT_MS, long{settings_.request_timeout.count()});
    set(CURLOPT_MAXAGE_CONN, idle_connection_seconds);
    set(CURLOPT_BUFFERSIZE, receive_buffer_bytes);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    if (request_.bypasses_proxy)
        set(CURLOPT_PROXY, "");
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    // Leaves a stalled name lookup to finish alone. Otherwise the I/O thread would wait for it.
    set(CURLOPT_QUICK_EXIT, 1L);
#endif
    const curl_sockopt_callback on_socket = [](void *self, curl_socket_t socket, curlsocktype) {
        static_cast<Exchange *>(self)->last_begun_ = Step::Connect;
        fcntl(socket, F_SETFD, FD_CLOEXEC); // for COPY ... PROGRAM
        return CURL_SOCKOPT_OK;
    };
    set(CURLOPT_SOCKOPTFUNCTION, on_socket);
    set(CURLOPT_SOCKOPTDATA, this);
}

void Exchange::set_trust()
{
    const curl_ssl_ctx_callback on_handshake = [](CURL *, void *, void *self) {
        static_cast<Exchange *>(self)->last_begun_ = Step::Tls;
        return CURLE_OK;
    };
    // These only improve error messages, so a libcurl that lacks them is fine.
    curl_easy_setopt(easy(), CURLOPT_SSL_CTX_FUNCTION, on_handshake);
    curl_easy_setopt(easy(), CURLOPT_SSL_CTX_DATA, this);

    // ca_file replaces the system's directory too. With a bundle and no directory, libcurl also
    // parses the certificates once for all connections.
    const char *bundle = curl_version_info(CURLVERSION_NOW)->cainfo;
    if (!settings_.ca_file.empty())
        set(CURLOPT_CAINFO, settings_.ca_file.c_str());
    if (!settings_.ca_file.empty() || (bundle != nullptr && access(bundle, R_OK) == 0))
        curl_easy_setopt(easy(), CURLOPT_CAPATH, static_cast<const char *>(nullptr));
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    // Long enough for a burst of connections; a corrected ca_file is then read again.
    curl_easy_setopt(easy(), CURLOPT_CA_CACHE_TIMEOUT, 2L);
#endif
}

void Exchange::set_request()
{
    set(CURLOPT_URL, (endpoint_ + request_.path).c_str());
    set(CURLOPT_CUSTOMREQUEST, request_.method);
    set(CURLOPT_USERAGENT, "datahub_fdw");
    set(CURLOPT_HTTP_CONTENT_DECODING, 0L);
    if (!request_.body.empty()) {
        set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.body.size()));
        set(CURLOPT_POSTFIELDS, request_.body.data());
    }
    for (const auto &[name, value] : request_.headers)
        add_header(std::string(name).append(": ").append(value));
    add_header("Expect:"); // saves a round trip on large bodies
    set(CURLOPT_HTTPHEADER, headers_.get());
}

void Exchange::add_header(const std::string &line)
{
    curl_slist *list = curl_slist_append(headers_.get(), line.c_str());
    if (list == nullptr)
        throw std::bad_alloc();
    if (!headers_)
        headers_.reset(list);
}

void Exchange::receive_header(std::string_view line)
{
    header_bytes_ += line.size();
    if (header_bytes_ > limits::header_bytes)
        fail_limit("bytes of headers", limits::header_bytes);
    if (trim(line).empty()) {
        // Refuses a body before it is sent, but after the request id is known.
        check_size(announced_bytes_);
        reply_.body.reserve(announced_bytes_ + 1); // the JSON parser adds a terminator
    }
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos)
        return;
    const std::string_view name = line.substr(0, colon);
    const std::string_view value = trim(line.substr(colon + 1));
    if (equal_ignoring_case(name, "Content-Encoding")) {
        reply_.content_encoding = value;
    } else if (equal_ignoring_case(name, "x-datahub-content-raw-size")) {
        reply_.raw_size = parse_number<size_t>(value);
    } else if (equal_ignoring_case(name, "x-datahub-request-id")) {
        reply_.request_id = value;
    } else if (equal_ignoring_case(name, "Date")) {
        const int64_t seconds = curl_getdate(std::string(value).c_str(), nullptr);
        if (seconds >= 0 && seconds < limits::system_time / 1000)
            reply_.date_ms = seconds * 1000;
    } else if (equal_ignoring_case(name, "Content-Length")) {
        announced_bytes_ = parse_number<size_t>(value).value_or(0);
    }
}

void Exchange::receive_body(std::string_view data)
{
    check_size(reply_.body.size() + data.size());
    reply_.body.append(data);
}

void Exchange::check_size(size_t bytes) const
{
    if (bytes > request_.max_reply)
        throw TooLarge(bytes, request_.max_reply);
}

Step Exchange::step_reached(CURLcode code) const
{
    if (code == CURLE_OK)
        return Step::Done;
    long sent = 0;
    curl_easy_getinfo(easy(), CURLINFO_REQUEST_SIZE, &sent);
    long tunnel_status = 0;
    curl_easy_getinfo(easy(), CURLINFO_HTTP_CONNECTCODE, &tunnel_status);
    switch (code) {
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
        return Step::NameLookup;
    case CURLE_COULDNT_CONNECT:
        return Step::Connect;
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        return Step::Tls;
    default:
        break;
    }
    if (tunnel_status >= 300)
        return Step::Connect;
    if (sent > 0 || header_bytes_ > 0)
        return Step::Reply;
    return last_begun_;
}

std::string Exchange::cause(CURLcode code) const
{
    // libcurl quotes a malformed proxy variable whole, password included.
    const std::string_view text = error_text_.data();
    const bool usable = !text.empty() && text.find('@') == std::string_view::npos;
    return fmt::format("libcurl says: {}.", excerpt(usable ? text : curl_easy_strerror(code)));
}

Error Exchange::timeout_error() const
{
    const std::string detail = cause(CURLE_OPERATION_TIMEDOUT);
    if (reply_.reached == Step::Reply)
        return {ErrorKind::Timeout, fmt::format("request to DataHub at {} timed out", endpoint_),
                detail, "The server's option request_timeout sets how long to wait."};
    return {ErrorKind::Timeout,
            fmt::format("could not connect to DataHub at {}: timed out", endpoint_), detail,
            "Check the endpoint and any firewall. The server's option connect_timeout sets how "
            "long to wait."};
}

Error Exchange::transport_error(CURLcode code) const
{
    const std::string hub = fmt::format("DataHub at {}", endpoint_);
    const std::string detail = cause(code);
    switch (code) {
    case CURLE_OPERATION_TIMEDOUT:
        return timeout_error();
    case CURLE_COULDNT_RESOLVE_HOST:
        return {ErrorKind::NameLookup, fmt::format("could not resolve the host name of {}", hub),
                detail,
                "Check the server's endpoint. A VPC endpoint resolves only inside its region."};
    case CURLE_COULDNT_RESOLVE_PROXY:
        return {ErrorKind::NameLookup, fmt::format("could not resolve the proxy for {}", hub),
                detail, "Check http_proxy and https_proxy in PostgreSQL's environment."};
    case CURLE_PEER_FAILED_VERIFICATION:
        return {ErrorKind::Tls, fmt::format("could not verify the TLS certificate of {}", hub),
                detail,
                "Check the endpoint's host name. For a private certificate authority, set the "
                "server's option ca_file."};
    case CURLE_SSL_CACERT_BADFILE:
        return {ErrorKind::BadSetting,
                fmt::format("could not load the trusted certificates for {}", hub), detail,
                "The server's option ca_file must name a PEM file that PostgreSQL can read."};
    case CURLE_SSL_CONNECT_ERROR:
        // A connection that drops in mid-handshake looks the same, and is worth a retry.
        return {contains_ignoring_case(detail, "version") ? ErrorKind::Tls : ErrorKind::Network,
                fmt::format("TLS handshake with {} failed", hub), detail,
                "If the endpoint does not speak TLS, begin it with http://."};
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WEIRD_SERVER_REPLY:
        return {ErrorKind::BadReply, fmt::format("reply from {} is not HTTP", hub), detail,
                "Check the endpoint's scheme and port."};
    default:
        break;
    }
    if (reply_.reached == Step::Reply)
        return {ErrorKind::Network, fmt::format("connection to {} was lost", hub), detail,
                "If it always is, check the endpoint's scheme and port."};
    return {ErrorKind::Network, fmt::format("could not connect to {}", hub), detail,
            "Check the server's endpoint, and that this machine can reach it."};
}

void Exchange::conclude(CURLcode code)
{
    long status = 0;
    curl_easy_getinfo(easy(), CURLINFO_RESPONSE_CODE, &status);
    reply_.status = static_cast<int>(status);
    const char *address = nullptr;
    curl_easy_getinfo(easy(), CURLINFO_PRIMARY_IP, &address);
    reply_.address = address != nullptr ? address : "";
    reply_.reached = step_reached(code);

    if (callback_error_)
        std::rethrow_exception(callback_error_);
    if (code == CURLE_OUT_OF_MEMORY && header_bytes_ == 0)
        throw std::bad_alloc();
    if (code == CURLE_OUT_OF_MEMORY) // also libcurl's word for one enormous header
        throw Error(ErrorKind::LimitExceeded, "out of memory for DataHub's reply",
                    "Either memory is short, or a header is longer than libcurl allows.");
    if (code != CURLE_OK)
        throw transport_error(code);
}

} // namespace

Task<> exchange(const std::string &endpoint, const Settings &settings, const HttpRequest &request,
                HttpReply &reply)
{
    Exchange state(endpoint, settings, request, reply);
    Transfer transfer(state.easy());
    co_await transfer.completion();
    state.conclude(static_cast<CURLcode>(transfer.result()));
}

} // namespace datahub::client
