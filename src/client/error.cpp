#include <utility>

#include <fmt/core.h>

#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

Error::Error(ErrorKind kind, std::string message, std::string detail, std::string hint)
    : kind_(kind), message_(std::move(message)), detail_(std::move(detail)), hint_(std::move(hint))
{
}

bool Error::passing() const
{
    switch (kind_) {
    case ErrorKind::NameLookup:
    case ErrorKind::Network:
    case ErrorKind::Timeout:
    case ErrorKind::Throttled:
    case ErrorKind::ServiceUnwell:
    case ErrorKind::ShardUnavailable:
    case ErrorKind::NoSuchShard:
    case ErrorKind::BadReply:
        return true;
    default:
        return false;
    }
}

Error &Error::set_code(std::string code)
{
    code_ = std::move(code);
    return *this;
}

Error &Error::set_request_id(std::string_view id)
{
    if (id.empty())
        return *this;
    request_id_ = excerpt(id, 100);
    // A detail that was copied from another Error has the sentence already.
    const std::string sentence = fmt::format("Request id: {}.", request_id_);
    return detail_.ends_with(sentence) ? *this : add_detail(sentence);
}

Error &Error::set_oldest_sequence(int64_t sequence)
{
    oldest_sequence_ = sequence;
    return *this;
}

Error &Error::add_detail(std::string_view sentence)
{
    if (!detail_.empty())
        detail_ += ' ';
    detail_ += sentence;
    return *this;
}

TooLarge::TooLarge(size_t needed, size_t allowed)
    : Error(ErrorKind::LimitExceeded, "DataHub's reply is too large",
            fmt::format("It needs at least {} bytes, and the limit is {}.", needed, allowed)),
      needed_(needed)
{
}

StaleSchema::StaleSchema(std::string detail)
    : Error(ErrorKind::Unsupported, "DataHub record does not match its topic's schema",
            std::move(detail))
{
}

void fail_reply(std::string_view problem, std::string detail)
{
    throw Error(ErrorKind::BadReply, fmt::format("DataHub's reply {}", problem), std::move(detail),
                "If this persists, check that the endpoint is DataHub's and that no proxy alters "
                "its replies.");
}

void fail_limit(std::string_view things, size_t limit)
{
    throw Error(ErrorKind::LimitExceeded, fmt::format("DataHub's reply has too many {}", things),
                fmt::format("The limit is {}.", limit));
}

Error no_such_shard(const TopicRef &ref, int shard)
{
    return {ErrorKind::NoSuchShard, fmt::format("DataHub {} does not exist", label(ref, shard)), "",
            "datahub.shards() lists a topic's shards."};
}

Error record_too_large(size_t bytes)
{
    return {ErrorKind::Rejected, "record is too large for DataHub",
            fmt::format("It takes {} bytes, and one write may take 4 MB.", bytes)};
}

std::string label(const TopicRef &ref)
{
    return fmt::format("topic {}", in_quotes(ref.project + "." + ref.topic));
}

std::string label(const TopicRef &ref, int shard)
{
    return fmt::format("shard {} of {}", shard, label(ref));
}

} // namespace datahub::client
