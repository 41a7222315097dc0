// The set-up checks of a sync, for those who want them without running it.
#pragma once

#include "datahub_fdw/catalog/registry.hpp"
#include "datahub_fdw/client/topic.hpp"

namespace datahub::sync {

// Throws whatever mistake the catalogs alone can show, as the sync's owner. No network.
void validate(const Sync &sync);

// For datahub.check: one aspect of the pair's sync, or of the sync that the current user would
// create. Throws the mistake, or says in a line what it found. Changes nothing. Without the
// topic, types go unchecked. Only Positions uses the network.
enum class Aspect { Columns, Key, Privileges, Positions };
std::string check_setup(Aspect aspect, Oid source, Oid target, const client::Topic *topic);

} // namespace datahub::sync
