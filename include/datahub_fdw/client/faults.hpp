// Errors that many parts of the client raise.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/topic.hpp"

namespace datahub::client {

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
