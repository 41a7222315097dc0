// Advisory locks on a database, out of reach of SQL. We use them as flags that PostgreSQL lowers
// for us however a transaction ends, and keeps for a prepared one across restarts.
#pragma once

#include "datahub_fdw/pg/error.hpp"

namespace datahub::worker {

enum class Flag {
    Reserved,     // a command needs the database to itself, so our processes must stay out
    SyncsChanged, // the transaction has changed the database's syncs
    Discovering,
};

// A flag stays raised until the transaction ends. The second function waits for other holders.
void raise_flag(Flag flag, Oid database);
void raise_flag_alone(Flag flag, Oid database);

// Tells whether another transaction holds the flag. The caller need not be connected.
bool is_raised(Flag flag, Oid database);

} // namespace datahub::worker
