// Sets of integers.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace datahub::fdw {

// Both ends belong to it.
struct Interval {
    int64_t low = std::numeric_limits<int64_t>::min();
    int64_t high = std::numeric_limits<int64_t>::max();

    bool operator==(const Interval &) const = default;
};

// Ascending and disjoint, and none is empty.
using Intervals = std::vector<Interval>;

// Sorts any intervals, and merges those with fewer than `bridged` integers between them.
Intervals unite(std::vector<Interval> intervals, uint64_t bridged = 0);

Intervals intersect(const Intervals &a, const Intervals &b);
Intervals complement(const Intervals &intervals);
bool contains(const Intervals &intervals, int64_t value);

} // namespace datahub::fdw
