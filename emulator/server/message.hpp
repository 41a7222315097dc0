#pragma once

#include "wire/compression.hpp"

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace datahub::emulator {

// The client of a request in progress.
class Peer {
public:
    virtual ~Peer() = default;
    // Waits `ms` (-1: for ever), or until `wake_fd` is readable. False if the client has left.
    virtual bool pause(int ms, int wake_fd) = 0;
};

struct Request {
    std::string method;
    std::string path;                           // as sent, without the query
    std::map<std::string, std::string> query;   // decoded
    std::map<std::string, std::string> headers; // names in lower case
    std::string_view body;
    Peer *peer = nullptr;

    std::string header(const std::string &name) const
    {
        const auto found = headers.find(name);
        return found == headers.end() ? "" : found->second;
    }
};

struct Response {
    int status = 200;
    std::string content_type = "application/json";
    std::vector<std::pair<std::string, std::string>> headers;
    std::shared_ptr<const Body> body = std::make_shared<Body>();

    // Ways to deliver it badly.
    bool drop = false;           // close the connection instead
    size_t cut_after = SIZE_MAX; // close it after so much of the body
    size_t piece_bytes = SIZE_MAX;
    std::function<bool()> before_piece; // false gives up
};

} // namespace datahub::emulator
