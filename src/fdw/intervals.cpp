#include "datahub_fdw/fdw/intervals.hpp"

#include <algorithm>

namespace datahub::fdw {

Intervals unite(std::vector<Interval> intervals, uint64_t bridged)
{
    std::erase_if(intervals, [](const Interval &each) { return each.low > each.high; });
    std::ranges::sort(intervals, {}, &Interval::low);

    Intervals united;
    const auto within_reach = [&](int64_t low) {
        const int64_t high = united.back().high;
        return low <= high || static_cast<uint64_t>(low) - static_cast<uint64_t>(high) <= bridged;
    };
    for (const Interval &next : intervals) {
        if (!united.empty() && within_reach(next.low))
            united.back().high = std::max(united.back().high, next.high);
        else
            united.push_back(next);
    }
    return united;
}

Intervals intersect(const Intervals &a, const Intervals &b)
{
    Intervals common;
    for (auto x = a.begin(), y = b.begin(); x != a.end() && y != b.end();) {
        const Interval overlap{std::max(x->low, y->low), std::min(x->high, y->high)};
        if (overlap.low <= overlap.high)
            common.push_back(overlap);
        ++(x->high < y->high ? x : y);
    }
    return common;
}

Intervals complement(const Intervals &intervals)
{
    Intervals gaps;
    Interval rest;
    for (const Interval &next : intervals) {
        if (next.low > rest.low)
            gaps.push_back({rest.low, next.low - 1});
        if (next.high == rest.high)
            return gaps;
        rest.low = next.high + 1;
    }
    gaps.push_back(rest);
    return gaps;
}

bool contains(const Intervals &intervals, int64_t value)
{
    const auto found = std::ranges::lower_bound(intervals, value, {}, &Interval::high);
    return found != intervals.end() && found->low <= value;
}

} // namespace datahub::fdw
