// Writing records to a topic: at least once, and in order within each shard.
//
//     for each row:  wait while publisher.full();  publisher.add(row);
//     publisher.flush();  wait until publisher.done();
#pragma once

#include <memory>
#include <set>

#include "datahub_fdw/client/client.hpp"
#include "datahub_fdw/client/codec/encode.hpp"
#include "datahub_fdw/client/write/outbox.hpp"

namespace datahub::client {

// Tells beforehand, and without the network, whether a Publisher would take a record.
class RecordChecker {
public:
    // Throws Unsupported if the topic cannot be written with these options.
    RecordChecker(const Topic &topic, const PublishOptions &options);

    // Throws Rejected, also for a record that is too large only once it is encoded.
    void check(const OutgoingRecord &record) const;

private:
    CellMap cell_map_;
    WriteFormat format_;
};

// Waits until the shard takes records, or fails as publishing to it would. Gives all active shards.
Future<std::set<int>> await_active_shard(const Client &client, TopicRef ref, int shard);

struct PublishChannel;

// Destroying it drops what has not been sent. After a failure to publish, add(), full() and done()
// throw that Error.
class Publisher {
public:
    // Errors number the rows as if `earlier_rows` had been published first.
    Publisher(const Client &client, TopicRef ref, Topic topic, PublishOptions options,
              size_t earlier_rows = 0);
    Publisher(const Publisher &) = delete;
    Publisher &operator=(const Publisher &) = delete;
    ~Publisher();

    // Copies the record, and starts sending once enough have gathered. Throws Rejected for one that
    // the service cannot take: too large, a number out of its field's range, a NULL in a notnull.
    void add(const OutgoingRecord &record);

    // So much is unsent that the caller should wait on wakeup_fd() before it adds more.
    bool full() const;

    // Sends whatever has gathered. More may be added afterwards.
    void flush();

    // The service has accepted every record that was added. Call flush() first.
    bool done() const;

private:
    std::shared_ptr<PublishChannel> channel_;
    detail::Job job_;
};

} // namespace datahub::client
