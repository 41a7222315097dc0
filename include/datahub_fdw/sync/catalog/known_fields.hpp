// The fields of its topic that a sync has settled. Any other is subject to new_fields.
#pragma once

#include "datahub_fdw/pg/error.hpp"
#include "datahub_fdw/sync/types.hpp"

namespace datahub::sync {

// The spelling in which a field's name is stored.
std::string comparable(const std::string &field);

// Unset before the sync's first run.
std::optional<std::vector<std::string>> load_known_fields(SyncId id);
void store_known_fields(SyncId id, const std::vector<std::string> &fields);

// For a sync that turns to another topic.
void forget_known_fields(SyncId id);

// Whether the field came after the sync's first run, and handle_new_fields has yet to settle it.
bool is_new_field(SyncId id, const std::string &field);

} // namespace datahub::sync
