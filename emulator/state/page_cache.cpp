#include "state/page_cache.hpp"

namespace datahub::emulator {
namespace {

// Smaller pages come from a reader at the end of a live shard, and are seldom read twice.
constexpr size_t fewest_records = 32;

} // namespace

std::shared_ptr<const Body> PageCache::Contents::find(const std::string &key)
{
    const auto found = by_key.find(key);
    if (found == by_key.end()) {
        misses++;
        return nullptr;
    }
    hits++;
    by_use.splice(by_use.begin(), by_use, found->second);
    return found->second->second;
}

void PageCache::Contents::add(Entry entry, size_t capacity)
{
    if (by_key.contains(entry.first))
        return;
    bytes += entry.second->bytes.capacity();
    by_use.push_front(std::move(entry));
    by_key.emplace(by_use.front().first, by_use.begin());
    while (bytes > capacity) {
        bytes -= by_use.back().second->bytes.capacity();
        by_key.erase(by_use.back().first);
        by_use.pop_back();
    }
}

std::shared_ptr<const Body> PageCache::body(const Page &page)
{
    const bool worth_keeping = page.slice.records.size() >= fewest_records;
    const std::string key = page.cache_key();
    if (worth_keeping)
        if (auto cached = contents_.lock()->find(key))
            return cached;
    auto encoded = std::make_shared<Body>(encode_body(page.encode(), page.options.encoding));
    if (worth_keeping) {
        encoded->bytes.shrink_to_fit();
        contents_.lock()->add({key, encoded}, page.settings->cache_bytes);
    }
    return encoded;
}

void PageCache::clear()
{
    *contents_.lock() = {};
}

void PageCache::report(JsonWriter &out)
{
    const auto contents = contents_.lock();
    out.member("cache_hits", contents->hits)
        .member("cache_misses", contents->misses)
        .member("cache_bytes", contents->bytes);
}

} // namespace datahub::emulator
