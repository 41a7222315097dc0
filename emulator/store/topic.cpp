#include "store/topic.hpp"

#include "error.hpp"
#include "text.hpp"

#include <openssl/evp.h>

#include <algorithm>

namespace datahub::emulator {
namespace {

constexpr HashKey last_key = ~HashKey{0};
constexpr size_t key_digits = 32;

std::optional<HashKey> parse_hex(std::string_view text)
{
    if (text.size() != key_digits || text.find('+') != std::string_view::npos)
        return std::nullopt;
    const auto high = parse_number<uint64_t>(text.substr(0, key_digits / 2), 16);
    const auto low = parse_number<uint64_t>(text.substr(key_digits / 2), 16);
    if (!high || !low)
        return std::nullopt;
    return HashKey{*high} << 64 | *low;
}

[[noreturn]] void refuse_operation(const Shard &shard, const std::string &code)
{
    throw ApiError(code, fmt::format("The specified shard is not active: shard {} is {}.", shard.id,
                                     shard.state));
}

} // namespace

HashKey parse_hash_key(std::string_view text)
{
    const auto key = parse_hex(text);
    if (!key)
        invalid_parameter("The hash key {} is not 32 hex digits.", quote(text));
    return *key;
}

std::string hash_key_text(HashKey key)
{
    return fmt::format("{:032X}", key);
}

HashKey hash_partition_key(std::string_view key)
{
    std::array<unsigned char, sizeof(HashKey)> digest{};
    if (!EVP_Digest(key.data(), key.size(), digest.data(), nullptr, EVP_md5(), nullptr))
        throw ApiError("InternalServerError", "OpenSSL offers no MD5.");
    HashKey hash = 0;
    for (const unsigned char byte : digest)
        hash = hash << 8 | byte;
    return hash;
}

Cursor Cursor::parse(std::string_view text)
{
    const auto bits = parse_hex(text);
    if (!bits || *bits >> 124 != 3)
        throw ApiError("InvalidCursor", "The cursor is invalid.");
    return {static_cast<int64_t>(*bits >> 96 & 0xfffffff), static_cast<uint32_t>(*bits >> 64),
            static_cast<uint64_t>(*bits)};
}

std::string Cursor::text() const
{
    return hash_key_text(HashKey{3} << 124 | static_cast<HashKey>(shard) << 96 |
                         HashKey{generation} << 64 | offset);
}

bool Topic::is_batch() const
{
    return has_registry || std::ranges::any_of(extra_config, [](const auto &pair) {
               return pair.first == "DataProtocolType" && same_name(pair.second, "BATCH");
           });
}

int64_t Topic::retained_from(int64_t now) const
{
    return now - lifecycle_days * 24 * 60 * 60 * 1000;
}

void Topic::apply_retention(int64_t now)
{
    for (Shard &each : shards)
        each.expire_before_time(retained_from(now));
}

Shard &Topic::shard(int64_t id)
{
    if (id < 0 || id >= std::ssize(shards) || !shards[id].listed)
        throw ApiError("NoSuchShard",
                       fmt::format("Shard is not exist: {}/{}/{}", project_name, name, id));
    return shards[id];
}

std::vector<Shard *> Topic::one_or_all(std::optional<int64_t> id)
{
    if (id)
        return {&shard(*id)};
    std::vector<Shard *> all;
    for (Shard &each : shards)
        all.push_back(&each);
    return all;
}

Shard &Topic::readable_shard(int64_t id, const Settings &settings)
{
    Shard &found = shard(id);
    if (!found.active() && found.state != "CLOSED")
        refuse_operation(found, settings.unavailable_error);
    return found;
}

Shard &Topic::writable_shard(const Destination &destination, const Settings &settings)
{
    if (destination.shard) {
        Shard &found = readable_shard(*destination.shard, settings);
        if (!found.active())
            refuse_operation(found, "InvalidShardOperation");
        return found;
    }
    const auto &key = destination.hash_key;
    if (key && extends)
        invalid_parameter("HashKey and PartitionKey do not work when ExpandMode is extend.");
    for (size_t i = 0; i < shards.size(); i++) {
        Shard &each = shards[key ? i : turn_++ % shards.size()];
        if (each.active() &&
            (!key || (*key >= each.begin_key && (*key < each.end_key || each.end_key == last_key))))
            return each;
    }
    throw ApiError(settings.unavailable_error, "No active shard can take the record.");
}

size_t Topic::open_shards() const
{
    return std::ranges::count_if(shards, &Shard::open);
}

void Topic::check_room(size_t more_open, size_t more_in_all) const
{
    const size_t listed = std::ranges::count_if(shards, &Shard::listed);
    if (open_shards() + more_open > limits::active_shards ||
        listed + more_in_all > limits::all_shards)
        throw ApiError("OperationDenied", "A topic has at most 256 active shards, and 512 in all.");
}

Shard &Topic::add_shard(HashKey begin_key, HashKey end_key, std::vector<int64_t> parents)
{
    Shard &added = shards.emplace_back();
    added.id = std::ssize(shards) - 1;
    added.state = "OPENING";
    added.begin_key = begin_key;
    added.end_key = end_key;
    added.parents = std::move(parents);
    return added;
}

Shard &Topic::resharded(int64_t id)
{
    if (extends)
        throw ApiError("OperationDenied", "Shards cannot split or merge in ExpandMode extend.");
    Shard &found = shard(id);
    if (!found.active())
        refuse_operation(found, "InvalidShardOperation");
    return found;
}

std::array<const Shard *, 2> Topic::split(int64_t id, std::optional<HashKey> key)
{
    Shard &parent = resharded(id);
    const HashKey middle = key.value_or(parent.begin_key + (parent.end_key - parent.begin_key) / 2);
    if (middle <= parent.begin_key || middle >= parent.end_key)
        invalid_parameter("The split key is not inside the shard's range.");
    check_room(1, 2);
    parent.state = "CLOSING";
    return {&add_shard(parent.begin_key, middle, {id}), &add_shard(middle, parent.end_key, {id})};
}

const Shard &Topic::merge(int64_t id, int64_t adjacent_id)
{
    Shard &one = resharded(id);
    Shard &other = resharded(adjacent_id);
    if (one.end_key != other.begin_key && other.end_key != one.begin_key)
        invalid_parameter("The two shards are not adjacent.");
    check_room(0, 1);
    one.state = other.state = "CLOSING";
    return add_shard(std::min(one.begin_key, other.begin_key), std::max(one.end_key, other.end_key),
                     {id, adjacent_id});
}

void Topic::extend(size_t total)
{
    std::vector<Shard *> open;
    for (Shard &each : shards)
        if (each.open())
            open.push_back(&each);
    if (total <= open.size())
        invalid_parameter("The topic already has {} shards.", open.size());
    check_room(total - open.size(), total - open.size());
    std::ranges::stable_sort(open, {}, &Shard::begin_key);
    while (open.size() < total)
        open.push_back(&add_shard(0, last_key, {}));
    if (extends)
        return;
    // The key ranges are divided again, so some keys move to a shard that is not a child.
    for (size_t i = 0; i < total; i++) {
        open[i]->begin_key = last_key / total * i;
        open[i]->end_key = i + 1 == total ? last_key : last_key / total * (i + 1);
    }
}

void Topic::settle(int64_t now)
{
    for (Shard &each : shards) {
        if (each.state == "OPENING")
            each.state = "ACTIVE";
        if (each.state == "CLOSING") {
            each.state = "CLOSED";
            each.closed_time = now / 1000;
        }
    }
}

} // namespace datahub::emulator
