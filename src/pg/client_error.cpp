// The SQLSTATE of each way in which the DataHub client fails.
#include "datahub_fdw/client/error.hpp"

#include "datahub_fdw/pg/text.hpp"

namespace datahub::pg {
namespace {

// None is of class 22 or 23, because a sync blames those errors on the record.
int sqlstate_of(client::ErrorKind kind)
{
    using enum client::ErrorKind;
    switch (kind) {
    case NameLookup:
    case Network:
    case Tls:
        return ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION;
    case Timeout:
    case ServiceUnwell:
        return ERRCODE_CONNECTION_FAILURE;
    case Throttled:
        return ERRCODE_INSUFFICIENT_RESOURCES;
    case ShardUnavailable:
        return ERRCODE_OBJECT_IN_USE;
    case BadReply:
        return ERRCODE_PROTOCOL_VIOLATION;
    case LimitExceeded:
        return ERRCODE_PROGRAM_LIMIT_EXCEEDED;
    case Unauthorized:
        return ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION;
    case NoPermission:
        return ERRCODE_INSUFFICIENT_PRIVILEGE;
    case NoSuchProject:
        return ERRCODE_FDW_SCHEMA_NOT_FOUND;
    case NoSuchTopic:
        return ERRCODE_FDW_TABLE_NOT_FOUND;
    case NoSuchShard:
        return ERRCODE_UNDEFINED_OBJECT;
    case AlreadyExists:
        return ERRCODE_DUPLICATE_OBJECT;
    case Rejected:
        return ERRCODE_FDW_ERROR;
    case Unsupported:
        return ERRCODE_FEATURE_NOT_SUPPORTED;
    case BadSetting:
        return ERRCODE_FDW_INVALID_ATTRIBUTE_VALUE;
    case Gap:
    case PastEnd:
    case TopicRecreated:
        return ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
    }
    return ERRCODE_FDW_ERROR;
}

} // namespace

Error::Error(const client::Error &error)
    : Error(sqlstate_of(error.kind()), printable(error.message()))
{
    detail_ = printable(error.detail());
    hint_ = printable(error.hint());
    passing_outage_ = error.passing();
}

} // namespace datahub::pg
