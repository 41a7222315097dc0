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

// These two hold until the end of the transaction. The second waits for others that hold the flag.
void raise_flag(Flag flag, Oid database);
void raise_flag_alone(Flag flag, Oid database);

// By another transaction. It needs neither a transaction nor a connection.
bool is_raised(Flag flag, Oid database);

} // namespace datahub::worker
