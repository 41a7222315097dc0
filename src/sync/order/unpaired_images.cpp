#include <algorithm>

#include "datahub_fdw/sync/order/unpaired_images.hpp"

namespace datahub::sync {
namespace {

std::string_view value_of(const Entry &entry, size_t field, client::CellScratch &scratch)
{
    const Event &event = entry.events().front();
    const Image image = event.after.empty() ? event.before : event.after;
    if (field >= image.size())
        return {};
    return image[field].kind == client::CellKind::Text ? image[field].text()
                                                       : cell_text(image[field], scratch);
}

} // namespace

// Two images of one key count as unpaired if their times differ, since the row may have moved away
// and back. So do those that a page boundary divides. Only their key in another shard finds them.
void UnpairedImages::note(const DecodedPage &page)
{
    for (size_t i = 0; i < page.size(); i++) {
        const Entry entry{&page, i};
        const Entry next{&page, i + 1};
        if (entry.is(Operation::BeforeImage) && i + 1 < page.size() &&
            next.is(Operation::AfterImage) && next->system_time == entry->system_time &&
            same_key(entry, next)) {
            i++;
        } else if (entry.is(Operation::BeforeImage) || entry.is(Operation::AfterImage)) {
            by_key_[key_of(entry)][{entry.events().front().operation, page.shard()}].push_back(
                entry->system_time);
            by_shard_[page.shard()].push_back(entry);
        }
    }
}

bool UnpairedImages::forget_slowly(const Entry &entry)
{
    std::deque<Entry> &queue = by_shard_[entry.shard()];
    if (queue.empty() || queue.front() != entry)
        return false;
    queue.pop_front();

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

bool UnpairedImages::same_key(const Entry &a, const Entry &b) const
{
    client::CellScratch left;
    client::CellScratch right;
    return std::ranges::all_of(key_fields_, [&](size_t field) {
        return value_of(a, field, left) == value_of(b, field, right);
    });
}

std::string UnpairedImages::key_of(const Entry &entry) const
{
    std::string key;
    for (const size_t field : key_fields_) {
        client::CellScratch scratch;
        const std::string_view value = value_of(entry, field, scratch);
        key.append(std::to_string(value.size())).append(":").append(value);
    }
    return key;
}

} // namespace datahub::sync
