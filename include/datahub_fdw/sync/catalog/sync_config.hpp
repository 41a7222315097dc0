// All that says what a sync is to do, apart from its targets' own definitions.
#pragma once

#include <functional>

#include "datahub_fdw/sync/catalog/properties.hpp"

namespace datahub::sync {

struct SyncConfig {
    // Locks the source. Needs as_sync().
    SyncConfig(Sync sync, Properties properties);

    const Format &format() const { return *properties.format; }
    // What holds for one target. It differs from this only in a mirror.
    SyncConfig for_target(Oid target) const;
    // For hints: the command that sets sync_mode where it will take effect.
    std::string set_mode_command(std::string_view mode) const;

    bool operator==(const SyncConfig &) const = default;

    Sync sync;
    Properties properties;
    Source source; // as with_value_keys() gives it
};

// The source with those of timestamp_unit and the ValueOptions that the properties set.
Source with_value_keys(Source source, const Properties &properties);

// Runs body as the sync's owner, in its time zone, and with the other settings that affect a
// conversion pinned. Throws if the owner or the source is gone.
void as_sync(const Sync &sync, const Properties &properties, const std::function<void()> &body);

// Loads the sync's configuration, and runs body with it in as_sync().
void with_config(const Sync &sync, const std::function<void(const SyncConfig &)> &body);

// The names of the fields that the source has columns for.
std::vector<std::string> field_names(const Source &source);
bool is_control_column(const Properties &properties, const SourceColumn &column);

} // namespace datahub::sync
