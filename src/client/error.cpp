#include "datahub_fdw/client/error.hpp"

#include <utility>

#include <fmt/core.h>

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

} // namespace datahub::client
