// A record as the columns `record` and `raw` of a dead letter, and back.
#pragma once

#include "datahub_fdw/client/page.hpp"
#include "datahub_fdw/pg/error.hpp"

namespace datahub::sync {

// The parts of a record that the sync's owner could read by hand, and so may find in a dead letter.
struct VisibleFields {
    std::vector<size_t> fields;
    bool attributes;
};

// The two columns that hold a record's content.
struct RecordJson {
    // JSON, in the database's encoding: field names to strings or nulls, and "_attributes".
    std::string record;
    // A BLOB's payload. For a TUPLE, the same JSON in bytes, unless `record` holds all of it.
    // For a batch that does not parse, the batch; `record` then has only the reason.
    std::optional<std::string> raw;
};

RecordJson write_record_json(const client::Topic &topic, const VisibleFields &visible,
                             const client::Record &record);

// A page of one record.
client::PagePtr read_record_json(const client::Topic &topic, const RecordJson &content, int shard,
                                 client::Position position, int64 system_time);

} // namespace datahub::sync
