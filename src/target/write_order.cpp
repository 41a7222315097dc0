#include "datahub_fdw/target/write_order.hpp"
#include "datahub_fdw/pg/wait.hpp"

extern "C" {
#include "miscadmin.h"
}

namespace datahub::sync {
namespace {

// The steps in order of key, and in their own order within a key.
struct KeyGroups {
    KeyGroups(std::span<const Step> steps, KeyOrder &keys) : order(steps.size())
    {
        struct Item {
            KeyOrder::Prefix prefix;
            uint32 step;
        };
        std::vector<Item> items(steps.size());
        for (uint32 i = 0; i < items.size(); i++)
            items[i] = {keys.prefix(steps[i].row), i};
        const bool prefix_decides = keys.prefix_is_whole_key();
        const auto compare = [&](const Item &a, const Item &b) {
            CHECK_FOR_INTERRUPTS();
            for (size_t i = 0; i < a.prefix.size(); i++)
                if (a.prefix[i] != b.prefix[i])
                    return a.prefix[i] < b.prefix[i] ? -1 : 1;
            return prefix_decides ? 0 : keys.compare(steps[a.step].row, steps[b.step].row);
        };

        pg::call([&] {
            // Unlike std::stable_sort, this allocates nothing that an ereport would leak.
            std::sort(items.begin(), items.end(), [&](const Item &a, const Item &b) {
                const int by_key = compare(a, b);
                return by_key != 0 ? by_key < 0 : a.step < b.step;
            });
            std::ranges::transform(items, order.begin(), &Item::step);
            size_t start = 0;
            for (size_t i = 1; i <= items.size(); i++) {
                if (i < items.size() && compare(items[start], items[i]) == 0)
                    continue;
                groups.emplace_back(&order[start], i - start);
                start = i;
            }
        });
    }

    std::vector<uint32> order;
    std::vector<std::span<const uint32>> groups;
};

// Writes each run of steps that have one Write as a set. `may_join` can end a run sooner.
template <class MayJoin>
void write_runs(std::span<const Step> steps, TargetWriter &writer, MayJoin may_join)
{
    std::vector<Row> run;
    for (size_t start = 0, end = 0; start < steps.size(); start = end) {
        run.assign(1, steps[start].row);
        for (end++;
             end < steps.size() && steps[end].write == steps[start].write && may_join(start, end);
             end++)
            run.push_back(steps[end].row);
        writer.write(*steps[start].write, run);
    }
}

// A set ends where a key would come twice.
void write_in_order(std::span<const Step> steps, const KeyGroups &keys, TargetWriter &writer)
{
    std::vector<int64> previous_of_key(steps.size(), -1);
    for (const auto group : keys.groups)
        for (size_t i = 1; i < group.size(); i++)
            previous_of_key[group[i]] = group[i - 1];
    write_runs(steps, writer, [&](size_t start, size_t next) {
        return previous_of_key[next] < static_cast<int64>(start);
    });
}

// Round n holds the nth step of every key, so it has no key twice and is in key order.
void write_by_key(std::span<const Step> steps, const KeyGroups &keys, WritePolicy &policy,
                  TargetWriter &writer)
{
    struct Set {
        const Write *write;
        std::vector<Row> rows;
    };
    std::vector<std::vector<Set>> rounds;
    std::vector<Step> of_key;
    for (const auto group : keys.groups) {
        pg::check_for_interrupts();
        of_key.clear();
        for (const uint32 index : group)
            of_key.push_back(steps[index]);
        if (of_key.size() > 1 && policy.reordering() == Reordering::Folded)
            pg::call([&] { policy.fold(of_key); });

        rounds.resize(std::max(rounds.size(), of_key.size()));
        for (size_t round = 0; round < of_key.size(); round++) {
            std::vector<Set> &sets = rounds[round];
            const auto set = std::ranges::find(sets, of_key[round].write, &Set::write);
            (set != sets.end() ? *set : sets.emplace_back(Set{of_key[round].write, {}}))
                .rows.push_back(of_key[round].row);
        }
    }
    for (const std::vector<Set> &sets : rounds)
        for (const Set &set : sets)
            writer.write(*set.write, set.rows);
}

} // namespace

void write_steps(std::span<const Step> steps, WritePolicy &policy, TargetWriter &writer)
{
    writer.make_partitions_for(steps);
    if (policy.reordering() == Reordering::OneByOne ||
        std::ranges::any_of(steps,
                            [](const Step &step) { return step.write->fallback != nullptr; }))
        write_runs(steps, writer, [](size_t, size_t) { return false; });
    // If defaults give two rows one key, the statement fails, and the applier tries fewer.
    else if (!policy.has_key())
        write_runs(steps, writer, [](size_t, size_t) { return true; });
    else if (policy.reordering() == Reordering::InOrder)
        write_in_order(steps, KeyGroups(steps, policy.keys()), writer);
    else
        write_by_key(steps, KeyGroups(steps, policy.keys()), policy, writer);
}

} // namespace datahub::sync
