#pragma once

#include "store/topic.hpp"
#include "wire/row.hpp"

namespace datahub::emulator {

struct NewRecord {
    size_t start;
    size_t size;
    size_t version;
    Destination destination{};
    bool joins = false; // the sequence of the record before
};

// Records on their way into a topic. They are checked and packed without the store's lock.
class Incoming {
public:
    explicit Incoming(const Topic &topic) : schemas_(topic.schemas), identity_(topic.identity) {}

    std::vector<NewRecord> records;
    size_t most_records = SIZE_MAX;
    bool validate = true;

    const Schemas &schemas() const { return *schemas_; }
    uint64_t topic_identity() const { return identity_; }

    void check_room(size_t count) const;
    NewRecord &add(const Row &row, size_t version);
    // To be called between the last add() and the first store().
    void seal();
    const Record &store(const NewRecord &record, Shard &shard, int64_t time, bool joins) const;

private:
    SharedSchemas schemas_;
    uint64_t identity_;
    std::string rows_;
    Block block_;
};

} // namespace datahub::emulator
