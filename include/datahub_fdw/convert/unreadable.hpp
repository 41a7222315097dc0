// The error for a record that stands for a batch that does not parse.
#pragma once

#include "datahub_fdw/client/page.hpp"
#include "datahub_fdw/pg/error.hpp"

namespace datahub::convert {

// The SQLSTATE is of class 22, so a sync treats it as the fault of one record.
inline pg::Error unreadable_error(const client::UnreadableBatch &batch)
{
    return pg::Error(ERRCODE_INVALID_BINARY_REPRESENTATION, "the batch is malformed")
        .detail(pg::printable(batch.reason) +
                " It arrived as DataHub stores it, so the program that wrote it is at fault.");
}

} // namespace datahub::convert
