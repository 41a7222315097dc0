#include <array>

#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/sync/apply/write_order.hpp"

extern "C" {
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/sortsupport.h"
}

namespace datahub::sync {
namespace {

// A statement of the law, for one row.
struct Step {
    Row row;
    Action action;
    bool is_update; // an Overwrite that a pair came to
};

// The size of a signed integer that the operator compares, as it does for dates and times; else 0.
int integer_bytes(Oid less)
{
    switch (get_opcode(less)) {
    case F_INT2LT:
        return sizeof(int16);
    case F_INT4LT:
    case F_DATE_LT:
        return sizeof(int32);
    case F_INT8LT:
    case F_TIMESTAMP_LT:
    case F_TIMESTAMPTZ_LT:
        return sizeof(int64);
    default:
        return 0;
    }
}

// Compares keys as the primary key's index does. Use it inside pg::call.
class KeyOrder {
public:
    // The integers with which a key begins. Sorting by a copy of them need not visit the rows.
    using Prefix = std::array<int64, 2>;

    explicit KeyOrder(const Target &target) : columns_(target.key().size())
    {
        for (size_t i = 0; i < columns_.size(); i++) {
            const Target::KeyColumn &key = target.key()[i];
            columns_[i].ssup_cxt = CurrentMemoryContext;
            columns_[i].ssup_collation = key.collation;
            columns_[i].ssup_attno = key.number;
            pg::call([&] { PrepareSortSupportFromOrderingOp(key.less, &columns_[i]); });
            const int bytes = pg::call([&] { return integer_bytes(key.less); });
            if (bytes > 0 && prefix_bytes_.size() == i && i < Prefix().size())
                prefix_bytes_.push_back(bytes);
        }
    }

    bool prefix_is_whole_key() const { return prefix_bytes_.size() == columns_.size(); }

    Prefix prefix(const Row &row) const
    {
        Prefix prefix{};
        for (size_t i = 0; i < prefix_bytes_.size(); i++) {
            const Datum value = row.values[columns_[i].ssup_attno - 1];
            prefix[i] = prefix_bytes_[i] == sizeof(int64)   ? DatumGetInt64(value)
                        : prefix_bytes_[i] == sizeof(int32) ? DatumGetInt32(value)
                                                            : DatumGetInt16(value);
        }
        return prefix;
    }

    int compare(const Row &a, const Row &b)
    {
        for (SortSupportData &column : columns_) {
            const int i = column.ssup_attno - 1;
            if (const int order = column.comparator(a.values[i], b.values[i], &column); order != 0)
                return order;
        }
        return 0;
    }

private:
    std::vector<SortSupportData> columns_;
    std::vector<int> prefix_bytes_;
};

// The steps in order of key, and in their own order within a key.
struct KeyGroups {
    KeyGroups(const std::vector<Step> &steps, KeyOrder &keys) : order(steps.size())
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
            for (size_t i = 0; i < a.prefix.size(); i++)
                if (a.prefix[i] != b.prefix[i])
                    return a.prefix[i] < b.prefix[i] ? -1 : 1;
            if (prefix_decides)
                return 0;
            CHECK_FOR_INTERRUPTS();
            return keys.compare(steps[a.step].row, steps[b.step].row);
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

std::vector<Step> to_steps(std::span<const Edit> edits, Action write, KeyOrder &keys)
{
    std::vector<Step> steps;
    steps.reserve(edits.size());
    pg::call([&] {
        for (size_t i = 0; i < edits.size(); i++) {
            const Edit &edit = edits[i];
            if (edit.kind == Edit::Kind::Before && keys.compare(edit.row, edits[i + 1].row) == 0)
                steps.push_back({edits[++i].row, Action::Overwrite, true});
            else if (edit.kind == Edit::Kind::Before || edit.kind == Edit::Kind::Delete)
                steps.push_back({edit.row, Action::Delete, false});
            else
                steps.push_back({edit.row, write, false});
        }
    });
    return steps;
}

void write_one_by_one(const std::vector<Step> &steps, Writer &writer)
{
    for (const Step &step : steps) {
        if (step.is_update)
            writer.update(step.row);
        else
            writer.write(step.action, {&step.row, 1});
    }
}

// A statement for each run of steps that have one action and no key twice.
void write_in_order(const std::vector<Step> &steps, const KeyGroups &keys, Writer &writer)
{
    std::vector<int64> previous_of_key(steps.size(), -1);
    for (const auto group : keys.groups)
        for (size_t i = 1; i < group.size(); i++)
            previous_of_key[group[i]] = group[i - 1];

    std::vector<Row> run;
    for (size_t start = 0, end = 0; start < steps.size(); start = end) {
        run.clear();
        for (; end < steps.size() && steps[end].action == steps[start].action &&
               previous_of_key[end] < static_cast<int64>(start);
             end++)
            run.push_back(steps[end].row);
        writer.write(steps[start].action, run);
    }
}

// Reduces the steps of one key to at most a delete and a write.
void fold(std::vector<Step> &steps, bool overwrite_replaces)
{
    std::optional<Step> deletion;
    std::optional<Step> write;
    for (const Step &step : steps) {
        if (step.action == Action::Delete) {
            deletion = step;
            write.reset();
        } else if (step.action == Action::Overwrite || !write) {
            write = step;
        }
    }
    if (deletion && write && overwrite_replaces) {
        deletion.reset();
        write->action = Action::Overwrite;
    }
    steps.clear();
    for (const auto &step : {deletion, write})
        if (step)
            steps.push_back(*step);
}

// Round n holds the nth step of every key, so it has no key twice and is in key order.
void write_by_key(const std::vector<Step> &steps, const KeyGroups &keys, const TableLeeway &table,
                  Writer &writer)
{
    constexpr std::array actions{Action::Delete, Action::InsertIfAbsent, Action::Overwrite};
    std::vector<std::array<std::vector<Row>, actions.size()>> rounds;
    std::vector<Step> of_key;
    for (const auto group : keys.groups) {
        of_key.clear();
        for (const uint32 index : group)
            of_key.push_back(steps[index]);
        if (of_key.size() > 1 && table.leeway() == Leeway::Folded &&
            std::ranges::all_of(of_key, [&](const Step &step) {
                return step.action == Action::Delete || table.can_fold_away(step.row);
            }))
            fold(of_key, table.overwrite_replaces());

        rounds.resize(std::max(rounds.size(), of_key.size()));
        for (size_t round = 0; round < of_key.size(); round++)
            rounds[round][std::ranges::find(actions, of_key[round].action) - actions.begin()]
                .push_back(of_key[round].row);
    }
    for (const auto &round : rounds)
        for (size_t i = 0; i < actions.size(); i++)
            if (!round[i].empty())
                writer.write(actions[i], round[i]);
}

// With no key to go by there are only writes. If defaults give two of them one key, the statement
// fails, and the applier tries again with fewer.
void write_without_key(std::span<const Edit> edits, Action action, Leeway leeway, Writer &writer)
{
    std::vector<Row> rows(edits.size());
    std::ranges::transform(edits, rows.begin(), &Edit::row);
    const size_t at_once = leeway == Leeway::OneByOne ? 1 : rows.size();
    for (size_t i = 0; i < rows.size(); i += at_once)
        writer.write(action, {&rows[i], at_once});
}

} // namespace

void write_edits(std::span<const Edit> edits, const Setup &setup, const TableLeeway &table,
                 Writer &writer)
{
    if (!setup.key_is_filled())
        return write_without_key(edits, setup.write_action(), table.leeway(), writer);

    KeyOrder keys(setup.target);
    const std::vector<Step> steps = to_steps(edits, setup.write_action(), keys);
    if (table.leeway() == Leeway::OneByOne ||
        (table.needs_real_updates() && std::ranges::any_of(steps, &Step::is_update)))
        write_one_by_one(steps, writer);
    else if (table.leeway() == Leeway::InOrder)
        write_in_order(steps, KeyGroups(steps, keys), writer);
    else
        write_by_key(steps, KeyGroups(steps, keys), table, writer);
}

} // namespace datahub::sync
