#include "datahub_fdw/client/write/router.hpp"

#include <algorithm>

namespace datahub::client {

namespace {

// A small INSERT stays in one shard, and so in order; a large one is spread in efficient requests.
constexpr size_t run_length = 500;

} // namespace

Router::Router(bool extend_mode, size_t first_turn)
    : extend_mode_(extend_mode), unrouted_rows_(first_turn * run_length)
{
}

void Router::set_shards(std::vector<Shard> shards)
{
    shards_ = std::move(shards);
    std::sort(shards_.begin(), shards_.end(), [](auto &a, auto &b) { return a.id < b.id; });
    open_.clear();
    active_.clear();
    for (const Shard &shard : shards_) {
        const Range range{parse_hash_key(shard.begin_hash_key), parse_hash_key(shard.end_hash_key),
                          &shard};
        if (shard.state != ShardState::Closed)
            open_.push_back(range);
        if (shard.state == ShardState::Active)
            active_.push_back(range);
    }
}

// Where several shards hold the key, as all do in extend mode, it chooses among them.
const Shard *Router::by_key(HashKey key) const
{
    const auto holds = [&](const Range &range) {
        return extend_mode_ ||
               (range.begin <= key && (key < range.end || range.end == ~HashKey{0}));
    };
    const auto holders = static_cast<size_t>(std::count_if(open_.begin(), open_.end(), holds));
    if (holders == 0)
        return nullptr;
    auto to_pass = static_cast<size_t>(key % holders);
    for (const Range &range : open_) {
        if (holds(range) && to_pass-- == 0)
            return range.shard;
    }
    return nullptr;
}

const Shard *Router::by_turn(Row &row)
{
    const std::vector<Range> &choices = active_.empty() ? open_ : active_;
    if (choices.empty())
        return nullptr;
    const Range &range = choices[unrouted_rows_++ / run_length % choices.size()];
    row.key = range.begin; // leads to the successor, should this shard close
    return range.shard;
}

const Shard *Router::route(Row &row)
{
    if (row.named_shard)
        return find(*row.named_shard);
    const Shard *shard = row.shard ? find(*row.shard) : nullptr;
    if (shard == nullptr || shard->state == ShardState::Closed)
        shard = row.key ? by_key(*row.key) : by_turn(row);
    if (shard != nullptr)
        row.shard = shard->id;
    return shard;
}

} // namespace datahub::client
