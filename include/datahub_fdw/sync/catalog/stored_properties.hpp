// The properties that are set on tables and syncs, and what they come to for a sync.
#pragma once

#include <map>

#include "datahub_fdw/sync/catalog/properties.hpp"

namespace datahub::sync {

// All that are set on the table, Hologres's keys too.
std::map<std::string, std::string> load_table_properties(Oid table);

// The sync's values over its target's, and those over the defaults.
Properties load_properties(const Sync &sync);
// Whether the key counts when it is set on one of a mirror's targets.
bool a_target_can_set(std::string_view key);
// A mirror's properties, under those of one of its targets that count.
Properties with_target_properties(Properties mirror, Oid target);

bool sets_own_property(SyncId id, const char *key);

// Without a value, they unset the key.
void store_table_property(Oid table, const std::string &key,
                          const std::optional<std::string> &value);
void store_sync_property(SyncId id, const std::string &key,
                         const std::optional<std::string> &value);

// Commands for hints.
std::string set_table_property_command(Oid table, std::string_view key, std::string_view value);
std::string set_sync_property_command(const Sync &sync, std::string_view key,
                                      std::string_view value);

} // namespace datahub::sync
