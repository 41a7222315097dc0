#include "wire/incoming.hpp"

#include <cassert>

#include "error.hpp"

namespace datahub::emulator {

void Incoming::check_room(size_t count) const
{
    if (count > most_records - records.size())
        invalid_parameter("A write holds at most {} records.", most_records);
}

NewRecord &Incoming::add(const Row &row, size_t version)
{
    if (validate && !row.is_malformed_batch())
        row.check(schemas()[version]);
    const size_t start = rows_.size();
    row.pack(rows_);
    records.push_back({start, rows_.size() - start, version});
    return records.back();
}

void Incoming::seal()
{
    rows_.shrink_to_fit();
    block_ = std::make_shared<const std::string>(std::move(rows_));
}

const Record &Incoming::store(const NewRecord &record, Shard &shard, int64_t time, bool joins) const
{
    assert(block_ != nullptr);
    return shard.append(block_, std::string_view(*block_).substr(record.start, record.size),
                        record.version, time, joins);
}

} // namespace datahub::emulator
