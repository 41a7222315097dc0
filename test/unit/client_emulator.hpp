// A fixture for the client's tests against the emulator, which $DATAHUB_EMULATOR names.
#pragma once

#include "client_support.hpp"
#include "datahub_fdw/client/codec/json.hpp"

namespace datahub::client::test {

class WithEmulator : public testing::Test {
protected:
    void SetUp() override { reset(); }

    // Leaves only the empty project. The arguments here and below are members of a JSON object.
    void reset(const std::string &settings = "");
    static Json control(const std::string &route, const std::string &members = "",
                        const char *method = "POST");
    // For the routes that take the topic.
    Json on_topic(const std::string &route, const std::string &members = "") const;
    void fault(const std::string &kind, const std::string &members) const;

    // Its fields are id BIGINT and note STRING.
    void create_topic(int shards = 1, const std::string &members = "") const;
    // Adds records with the next ids, and gives their values.
    std::vector<Values> add(int shard, int count, const std::string &members = "",
                            const std::string &note = "n");
    // The logged requests with this action.
    static std::vector<Json> requests(const std::string &action);

    std::unique_ptr<ShardFeed> open(int shard, Position from = {},
                                    std::optional<int64_t> until = {});
    // As a scan does it, by shard.
    std::map<int, std::vector<Values>> scan();

    static constexpr const char *as_batches = R"("ExtraConfig":{"DataProtocolType":"batch"})";

    const TopicRef ref_{"shop", "orders"};
    Settings settings_ = settings_for(endpoint(), 8);
    Client client_{settings_};
    ReadOptions options_;

private:
    static const std::string &endpoint();

    int next_id_ = 0;
};

} // namespace datahub::client::test
