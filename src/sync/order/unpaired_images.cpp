#include <algorithm>
#include <cassert>

#include "datahub_fdw/client/prefetcher.hpp"
#include "datahub_fdw/sync/order/unpaired_images.hpp"

namespace datahub::sync {
namespace {

std::string_view value_of(const Entry &entry, size_t place, client::CellScratch &scratch)
{
    const Event &event = entry.events().front();
    const client::Cell &cell = (event.after.empty() ? event.before : event.after)[place];
    return cell.kind == client::CellKind::Text ? cell.text() : cell_text(cell, scratch);
}

const SourceTable &table_of(const Entry &entry)
{
    return *entry.events().front().table;
}

} // namespace

// Two images of one key count as unpaired if their times differ, since the row may have moved away
// and back. So do those that a page boundary divides. Only their key in another shard finds them.
void UnpairedImages::note(const DecodedPage &page)
{
    assert(page.size() > 0);
    Shard &shard = by_shard_[page.shard];
    const client::Prefetcher prefetcher(key_fields_);
    for (size_t i = 0; i < page.size(); i++) {
        const Entry entry{&page, i};
        const Entry next{&page, i + 1};
        prefetcher.look_past(page, entry.record());
        if (entry.is(Operation::BeforeImage) && i + 1 < page.size() &&
            next.is(Operation::AfterImage) && next->system_time == entry->system_time &&
            same_key(entry, next)) {
            i++;
        } else if (entry.is(Operation::BeforeImage) || entry.is(Operation::AfterImage)) {
            if (!is_indexed_ && entry.is(Operation::AfterImage) &&
                !follows_its_before_image(entry, shard))
                index_all();
            shard.images.push_back(entry);
            count_++;
            if (is_indexed_)
                index(entry);
        }
    }
    shard.awaited_key.reset();
    if (const Entry last{&page, page.size() - 1}; last.is(Operation::BeforeImage))
        shard.awaited_key = key_of(last);
}

bool UnpairedImages::follows_its_before_image(const Entry &after, const Shard &shard) const
{
    if (after.index == 0)
        return shard.awaited_key == key_of(after);
    const Entry before{after.page, after.index - 1};
    return before.is(Operation::BeforeImage) && same_key(before, after);
}

void UnpairedImages::index(const Entry &entry)
{
    by_key_[key_of(entry)][{entry.events().front().operation, entry.shard()}].push_back(
        entry->system_time);
}

void UnpairedImages::index_all()
{
    is_indexed_ = true;
    for (const auto &[id, shard] : by_shard_)
        for (const Entry &entry : shard.images)
            index(entry);
}

bool UnpairedImages::forget_slowly(const Entry &entry)
{
    std::deque<Entry> &queue = by_shard_[entry.shard()].images;
    if (queue.empty() || queue.front() != entry)
        return false;
    queue.pop_front();
    count_--;
    if (!is_indexed_)
        return false;

    const auto of_key = by_key_.find(key_of(entry));
    const auto times = of_key->second.find({entry.events().front().operation, entry.shard()});
    times->second.pop_front();
    if (times->second.empty())
        of_key->second.erase(times);
    if (of_key->second.empty())
        by_key_.erase(of_key);
    return true;
}

bool UnpairedImages::elsewhere(Operation operation, const Entry &entry, int64_t until) const
{
    const auto of_key = by_key_.empty() ? by_key_.end() : by_key_.find(key_of(entry));
    return of_key != by_key_.end() && std::ranges::any_of(of_key->second, [&](const auto &each) {
               const auto &[where, times] = each;
               return where.first == operation && where.second != entry.shard() &&
                      times.front() <= until;
           });
}

const std::vector<size_t> &UnpairedImages::key_places(const Entry &entry) const
{
    return table_of(entry).has_members ? table_of(entry).key_members : key_fields_;
}

bool UnpairedImages::same_table(const Entry &a, const Entry &b)
{
    const SourceTable &one = table_of(a), &other = table_of(b);
    return &one == &other || (one.name == other.name && one.database == other.database);
}

bool UnpairedImages::same_key(const Entry &a, const Entry &b) const
{
    client::CellScratch left;
    client::CellScratch right;
    return same_table(a, b) &&
           std::ranges::equal(key_places(a), key_places(b), [&](size_t in_a, size_t in_b) {
               return value_of(a, in_a, left) == value_of(b, in_b, right);
           });
}

std::string UnpairedImages::key_of(const Entry &entry) const
{
    std::string key;
    const auto add = [&](std::string_view part) {
        key.append(std::to_string(part.size())).append(":").append(part);
    };
    add(table_of(entry).database);
    add(table_of(entry).name);
    for (const size_t place : key_places(entry)) {
        client::CellScratch scratch;
        add(value_of(entry, place, scratch));
    }
    return key;
}

} // namespace datahub::sync
