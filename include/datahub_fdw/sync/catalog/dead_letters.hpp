// Records that a sync has set aside: storing them, and making records of them again.
#pragma once

#include "datahub_fdw/sync/order/change.hpp"
#include "datahub_fdw/sync/plan/setup.hpp"

namespace datahub::sync {

// The parts of a record that the sync's owner could read by hand, and so may find in a letter.
struct Legible {
    std::vector<size_t> fields;
    bool attributes;
};
Legible legible_parts(const Setup &setup, const client::Topic &topic);

// Both records of a pair are stored.
void store_dead_letter(SyncId id, const client::Topic &topic, const Legible &legible,
                       const Change &change, int sqlstate, const std::string &message);

// How many more the sync may store before it must stop.
int64 dead_letter_room(const Setup &setup);
pg::Error too_many_dead_letters(const Setup &setup);

// The two columns that hold a record's content.
struct Letter {
    // JSON, in the database's encoding: field names to strings or nulls, and "_attributes".
    std::string record;
    // A BLOB's payload. For a TUPLE, the same JSON in bytes, unless `record` holds all of it.
    std::optional<std::string> raw;
};

Letter write_letter(const client::Topic &topic, const Legible &legible,
                    const client::Record &record);

// A page of one record.
client::PagePtr read_letter(const client::Topic &topic, const Letter &letter, int shard,
                            client::Position position, int64 system_time);

} // namespace datahub::sync
