// What the feeds of one TopicReader share. Only the const methods and the count of feeds are for
// the caller's thread.
#pragma once

#include <atomic>
#include <functional>
#include <set>

#include "datahub_fdw/client/api/service.hpp"
#include "datahub_fdw/client/read/options.hpp"
#include "datahub_fdw/client/read/sequencer.hpp"

namespace datahub::client {

class ReadContext {
public:
    ReadContext(std::shared_ptr<Session> session, TopicRef ref, Topic topic, ReadOptions options,
                std::function<PagePtr(PagePtr, size_t, size_t)> prepare);
    ReadContext(const ReadContext &) = delete;
    ReadContext &operator=(const ReadContext &) = delete;
    ~ReadContext();

    Session &session() const { return *session_; }
    const TopicRef &ref() const { return ref_; }
    const ReadOptions &options() const { return options_; }
    Protocol protocol() const { return protocol_; }

    PagePtr prepare(const PagePtr &page, size_t first, size_t most_bytes)
    {
        return prepare_ ? prepare_(page, first, most_bytes) : page;
    }

    void add_feed() { ++feeds_; }
    void remove_feed() { --feeds_; }
    size_t feeds() const { return feeds_; }
    // What one feed may have waiting.
    size_t share_bytes() const;
    size_t share_pages() const;

    // The memory that one record or batch is expected to take, for feeds that have yet to see one.
    size_t entry_bytes() const;
    void note_entry_bytes(size_t bytes) { entry_bytes_ = bytes; }

    // Fills in the format, falls back to JSON, and fetches the schema again, as needed.
    Task<ReadReply> read(ReadRequest &request);
    Task<Measure> measure(int id);

    // Throws TopicRecreated.
    Task<> verify_topic();
    Clock::time_point verified_at() const { return verified_at_; }
    Error topic_recreated(std::string detail) const;

    // Lists the shards, and remembers which are closed.
    Task<std::vector<Shard>> list_shards();
    bool is_closed(int shard) const { return closed_.contains(shard); }

private:
    void check_create_time(const Topic &current) const;
    Task<> refresh_schema(bool ask_for_versions);

    const std::shared_ptr<Session> session_;
    const TopicRef ref_;
    ReadOptions options_;
    const std::function<PagePtr(PagePtr, size_t, size_t)> prepare_;
    std::atomic<Protocol> protocol_;
    std::atomic<size_t> feeds_{0};

    Topic topic_;
    std::shared_ptr<const CellMap> cell_map_;
    Clock::time_point verified_at_ = Clock::now();
    std::set<int> closed_;
    size_t entry_bytes_ = 0;
};

// Chooses how much a feed asks for, so that its pages fit its share of the memory.
class PageSizer {
public:
    explicit PageSizer(ReadContext &context);

    // What a page should take.
    size_t target_bytes() const;
    // Sets the limit and max_bytes.
    void size(ReadRequest &request, const Sequencer &sequencer) const;

    // `behind` says that the shard is known to have more.
    void note_reply(const ReadRequest &request, const ReadReply &reply, bool behind);
    // Tells whether a smaller read may get further.
    bool note_failure(const ReadRequest &request, const Error &error);

private:
    ReadContext &context_;
    size_t entry_bytes_ = 0;
    size_t ceiling_ = limits::read_records; // keeps clear of a record that cannot be decoded
    size_t next_at_most_ = limits::read_records;
    size_t modest_limit_ = limits::read_records; // while the caller may want only a few
};

} // namespace datahub::client
