// Records that a sync has rejected: the table datahub.rejected_records.
#pragma once

#include "datahub_fdw/sync/catalog/dead_letter_json.hpp"
#include "datahub_fdw/sync/catalog/sync_config.hpp"
#include "datahub_fdw/sync/order/change.hpp"

namespace datahub::sync {

VisibleFields visible_fields(const SyncConfig &config, const client::Topic &topic);

// Both records of a pair are stored.
void store_dead_letter(SyncId id, const client::Topic &topic, const VisibleFields &visible,
                       const Change &change, int sqlstate, const std::string &message);

// How many more the sync may store before it must stop.
int64 dead_letter_room(const SyncConfig &config);
pg::Error too_many_dead_letters(const SyncConfig &config);

struct DeadLetter {
    int64 id;
    std::vector<client::PagePtr> records; // one, or the two of a pair
};
// The next few in the order of their rejection. It is only a few, since a record can be large.
std::vector<DeadLetter> load_dead_letters(SyncId id, int64 after, const client::Topic &topic);
void update_dead_letter(SyncId id, int64 letter, int sqlstate, const std::string &message);
void delete_dead_letter(SyncId id, int64 letter);
void delete_dead_letters(SyncId id);

} // namespace datahub::sync
