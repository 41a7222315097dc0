#include "datahub_fdw/sync/order/unpaired_images.hpp"
#include "datahub_fdw/convert/prefetcher.hpp"

namespace datahub::sync {

// The halves of a pair that a page boundary divides count as strays. That is harmless, since only
// their key in another shard would find them.
void Strays::note(const client::Page &page)
{
    convert::Prefetcher prefetcher(operations_.fields_with(key_fields_));
    const std::span<const client::Record> records = page.records();
    for (size_t i = 0; i < records.size(); i++) {
        const client::Record &record = records[i];
        prefetcher.look_past(page, record);
        const Operation operation = operations_.read(record);
        if (operation == Operation::BeforeImage && i + 1 < records.size() &&
            operations_.read(records[i + 1]) == Operation::AfterImage &&
            same_key(record, records[i + 1])) {
            prefetcher.look_past(page, records[++i]);
        } else if (operation == Operation::BeforeImage || operation == Operation::AfterImage) {
            by_key_.emplace(hash(record), Stray{{&page, &record}, operation});
            by_shard_[page.shard].push_back(&record);
        }
    }
}

bool Strays::forget_slowly(const Entry &entry)
{
    std::deque<const client::Record *> &queue = by_shard_[entry.page->shard];
    if (queue.empty() || queue.front() != entry.record)
        return false;
    queue.pop_front();
    auto found = by_key_.equal_range(hash(*entry.record)).first;
    while (found->second.entry.record != entry.record)
        ++found;
    by_key_.erase(found);
    return true;
}

bool Strays::elsewhere(Operation operation, const Entry &entry, int64 until) const
{
    if (by_key_.empty())
        return false;
    const auto [first, last] = by_key_.equal_range(hash(*entry.record));
    return std::any_of(first, last, [&](const auto &each) {
        const Stray &stray = each.second;
        return stray.operation == operation && stray.entry.page->shard != entry.page->shard &&
               stray.entry->system_time <= until && same_key(*stray.entry.record, *entry.record);
    });
}

bool Strays::same_key(const client::Record &a, const client::Record &b) const
{
    return std::ranges::all_of(key_fields_, [&](size_t field) {
        const client::Cell &one = a.cell(field);
        const client::Cell &other = b.cell(field);
        if (one.kind == client::CellKind::Text && other.kind == client::CellKind::Text)
            return one.text() == other.text();
        client::CellScratch left;
        client::CellScratch right;
        return cell_text(one, left) == cell_text(other, right);
    });
}

size_t Strays::hash(const client::Record &record) const
{
    size_t sum = 0;
    for (const size_t field : key_fields_) {
        client::CellScratch scratch;
        sum = sum * 31 + std::hash<std::string_view>()(cell_text(record.cell(field), scratch));
    }
    return sum;
}

} // namespace datahub::sync
