// Warnings that stay in sync_status.warning: the table datahub.sync_warnings.
//
// A subject says what a warning is about, such as "new field colour". Users never see it. It keeps
// a cause that every batch meets from being stored and logged more than once.
#pragma once

#include "datahub_fdw/catalog/registry.hpp"

namespace datahub::sync {

// Stores the message and the hint in the current transaction, and raises a WARNING. If the sync
// already has a warning with this subject, it does neither. A sync that holds too many, or that is
// only a preview, gets the WARNING alone. All texts must be valid in the database's encoding.
void warn(SyncId id, const std::string &subject, const pg::Error &warning);

// For a warning about the set-up whose cause is gone. One about data stays until it is cleared.
// It writes nothing if there is no such warning.
void withdraw_warning(SyncId id, const std::string &subject);

// Like warn(), but it takes the place of a warning with this subject and another message.
void replace_warning(SyncId id, const std::string &subject, const pg::Error &warning);

void clear_warnings(SyncId id);

} // namespace datahub::sync
