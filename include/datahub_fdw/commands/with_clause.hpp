// Properties in CREATE TABLE ... WITH (...), and in ALTER TABLE ... SET (...) and RESET (...).
#pragma once

namespace datahub::commands {

// For _PG_init. It does nothing unless the library is being preloaded, so that what a statement
// means never depends on whether the session has happened to load the library.
void install_with_clause_hook();

} // namespace datahub::commands
