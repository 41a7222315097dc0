#include "datahub_fdw/worker/hooks.hpp"
#include "datahub_fdw/catalog/registry.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/worker/process.hpp"
#include "datahub_fdw/worker/shmem.hpp"

extern "C" {
#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "tcop/utility.h"
#include "utils/syscache.h"
}

namespace datahub::worker {
namespace {

using namespace std::chrono_literals;

// After this, PostgreSQL itself waits for the other sessions, and raises its usual error.
constexpr auto eviction_timeout = 10s;

ProcessUtility_hook_type next_utility_hook = nullptr;

// These record what the current transaction has changed.
bool syncs_changed = false;
bool databases_changed = false;

void note_change()
{
    // If the transaction is prepared, the flag tells whoever commits it.
    raise_flag(Flag::SyncsChanged, MyDatabaseId);
    syncs_changed = true;
}

void at_transaction_event(XactEvent event, void *)
{
    if (event == XACT_EVENT_COMMIT && syncs_changed)
        shmem::notify_change(MyDatabaseId);
    if (event == XACT_EVENT_COMMIT && databases_changed)
        shmem::wake_launcher();
    if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
        syncs_changed = databases_changed = false;
}

// From here to evict(), functions may ereport.

DefElem *find_option(List *options, std::string_view name)
{
    for (int i = 0; i < list_length(options); i++)
        if (DefElem *option = list_nth_node(DefElem, options, i); option->defname == name)
            return option;
    return nullptr;
}

template <class Row>
bool catalog_flag(SysCacheIdentifier cache, Oid oid, bool Row::*column)
{
    HeapTuple tuple = SearchSysCache1(cache, ObjectIdGetDatum(oid));
    if (!HeapTupleIsValid(tuple))
        return false;
    const bool value = reinterpret_cast<const Row *>(GETSTRUCT(tuple))->*column;
    ReleaseSysCache(tuple);
    return value;
}

bool may_create_databases()
{
    return superuser() || catalog_flag(AUTHOID, GetUserId(), &FormData_pg_authid::rolcreatedb);
}

Oid if_owned(const char *name)
{
    const Oid database = get_database_oid(name, true);
    return OidIsValid(database) && pg::owns_database(database, GetUserId()) ? database : InvalidOid;
}

Oid if_copyable(const char *name)
{
    if (!may_create_databases())
        return InvalidOid;
    const Oid database = get_database_oid(name, true);
    return catalog_flag(DATABASEOID, database, &FormData_pg_database::datistemplate)
               ? database
               : if_owned(name);
}

// Returns the database that the command needs to itself, if the user may run the command.
Oid database_to_reserve(Node *command)
{
    if (IsA(command, DropdbStmt))
        return if_owned(castNode(DropdbStmt, command)->dbname);
    if (IsA(command, RenameStmt)) {
        const RenameStmt *rename = castNode(RenameStmt, command);
        if (rename->renameType == OBJECT_DATABASE && may_create_databases())
            return if_owned(rename->subname);
    }
    if (IsA(command, AlterDatabaseStmt)) {
        const AlterDatabaseStmt *alter = castNode(AlterDatabaseStmt, command);
        if (find_option(alter->options, "tablespace") != nullptr)
            return if_owned(alter->dbname);
    }
    if (IsA(command, CreatedbStmt)) {
        DefElem *model = find_option(castNode(CreatedbStmt, command)->options, "template");
        return if_copyable(model != nullptr && model->arg != nullptr ? defGetString(model)
                                                                     : "template1");
    }
    return InvalidOid;
}

// Terminates our processes in the database, and keeps them out until the transaction ends.
void evict(Oid database)
{
    raise_flag(Flag::Reserved, database);
    const Clock::time_point deadline = Clock::now() + eviction_timeout;
    while (shmem::terminate_processes(database) && Clock::now() < deadline) {
        pg_usleep(10'000);
        pg::check_for_interrupts();
    }
}

void before_command(Node *command)
{
    if (IsA(command, TransactionStmt)) {
        if (castNode(TransactionStmt, command)->kind == TRANS_STMT_COMMIT_PREPARED)
            syncs_changed |= is_raised(Flag::SyncsChanged, MyDatabaseId);
        return;
    }
    // Started syncs wait for ALTER EXTENSION ... UPDATE.
    if (IsA(command, AlterExtensionStmt))
        note_change();
    databases_changed |= IsA(command, CreatedbStmt) || IsA(command, AlterDatabaseStmt);
    const Oid database = pg::call([&] { return database_to_reserve(command); });
    // Only a copy can be made of the database that one is connected to; the rest will be refused.
    if (OidIsValid(database) && (database != MyDatabaseId || IsA(command, CreatedbStmt)))
        evict(database);
}

void process_utility(PlannedStmt *statement, const char *text, bool read_only_tree,
                     ProcessUtilityContext context, ParamListInfo parameters,
                     QueryEnvironment *environment, DestReceiver *destination,
                     QueryCompletion *completion)
{
    pg::entry([&] { before_command(statement->utilityStmt); });
    next_utility_hook(statement, text, read_only_tree, context, parameters, environment,
                      destination, completion);
}

} // namespace

void install_hooks()
{
    sync::syncs_changed_hook = note_change;
    RegisterXactCallback(at_transaction_event, nullptr);
    next_utility_hook =
        ProcessUtility_hook != nullptr ? ProcessUtility_hook : standard_ProcessUtility;
    ProcessUtility_hook = process_utility;
}

} // namespace datahub::worker
