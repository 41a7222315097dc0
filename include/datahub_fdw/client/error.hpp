// What the client throws, apart from std::bad_alloc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

#include "datahub_fdw/client/topic.hpp"

namespace datahub::client {

enum class ErrorKind {
    NameLookup,       // the endpoint's or the proxy's host name did not resolve
    Network,          // no connection, or it broke
    Timeout,          // connect_timeout or request_timeout passed
    Tls,              // the certificate or the handshake was refused
    Throttled,        // the service's LimitExceeded
    ServiceUnwell,    // InternalServerError, or a 5xx status
    ShardUnavailable, // a shard stayed OPENING, CLOSING or the like for too long
    BadReply,         // truncated, corrupt, or not DataHub's
    LimitExceeded,    // one of the client's own limits (limits.hpp)
    Unauthorized,     // a wrong key, an expired token, or a wrong clock
    NoPermission,
    NoSuchProject,
    NoSuchTopic,
    NoSuchShard,
    AlreadyExists,
    Rejected,       // any other error from the service, or a record that it would refuse
    Unsupported,    // a field type, row encoding or schema version that cannot be decoded
    BadSetting,     // the endpoint, a name, a key, credentials_file or ca_file
    Gap,            // records expired before they were read
    PastEnd,        // the position lies beyond the end of the shard
    TopicRecreated, // the topic is not the one that the position came from
};

// The texts follow PostgreSQL's style and hold no secret, token or signature. What they quote from
// the service or the user is short and has no control character, but may be invalid UTF-8.
class Error : public std::exception {
public:
    Error(ErrorKind kind, std::string message, std::string detail = {}, std::string hint = {});

    ErrorKind kind() const { return kind_; }
    const char *what() const noexcept override { return message_.c_str(); }
    const std::string &message() const { return message_; }
    // Ends with the request id if there is one. Like those below, it may be empty.
    const std::string &detail() const { return detail_; }
    const std::string &hint() const { return hint_; }
    // The service's ErrorCode.
    const std::string &code() const { return code_; }
    const std::string &request_id() const { return request_id_; }

    // Whether the fault may go away by itself. The client has already retried max_retries times.
    bool passing() const;

    // For Gap: the first sequence that can still be read after those that are lost.
    int64_t oldest_sequence() const { return oldest_sequence_; }

    Error &set_code(std::string code);
    Error &set_request_id(std::string_view id);
    Error &set_oldest_sequence(int64_t sequence);
    Error &add_detail(std::string_view sentence);

private:
    ErrorKind kind_;
    std::string message_;
    std::string detail_;
    std::string hint_;
    std::string code_;
    std::string request_id_;
    int64_t oldest_sequence_ = -1;
};

// Errors that many parts of the client raise.

// A reply needs more memory than it was allowed. Asking for fewer records may help.
class TooLarge : public Error {
public:
    TooLarge(size_t needed, size_t allowed);
    size_t needed() const { return needed_; } // at least

private:
    size_t needed_;
};

// A record does not fit the schemas that the decoder knows. Fetching them again may help.
class StaleSchema : public Error {
public:
    explicit StaleSchema(std::string detail);
};

// `problem` completes "DataHub's reply ...".
[[noreturn]] void fail_reply(std::string_view problem, std::string detail = {});
// `things` completes "DataHub's reply has too many ...".
[[noreturn]] void fail_limit(std::string_view things, size_t limit);

Error no_such_shard(const TopicRef &ref, int shard);
Error record_too_large(size_t bytes);

// For messages: topic "p.t", and shard 3 of topic "p.t".
std::string label(const TopicRef &ref);
std::string label(const TopicRef &ref, int shard);

} // namespace datahub::client
