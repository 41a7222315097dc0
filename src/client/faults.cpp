#include "datahub_fdw/client/faults.hpp"

#include <fmt/core.h>

#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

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
