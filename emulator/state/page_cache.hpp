#pragma once

#include "state/locked.hpp"
#include "wire/compression.hpp"
#include "wire/page.hpp"

#include <list>
#include <unordered_map>

namespace datahub::emulator {

// Keeps the bodies of the pages read most recently, so that a benchmark measures its reader.
class PageCache {
public:
    std::shared_ptr<const Body> body(const Page &page);
    void clear();
    void report(JsonWriter &out);

private:
    using Entry = std::pair<std::string, std::shared_ptr<const Body>>;

    struct Contents {
        std::list<Entry> by_use; // the most recent first
        std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key;
        size_t bytes = 0;
        size_t hits = 0;
        size_t misses = 0;

        std::shared_ptr<const Body> find(const std::string &key);
        void add(Entry entry, size_t capacity);
    };

    Locked<Contents> contents_;
};

} // namespace datahub::emulator
