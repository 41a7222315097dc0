// We take our keys out of a copy of the statement, pass that on, and then set them as properties.
// They never reach pg_class.reloptions, so pg_dump, LIKE and partitions see an ordinary table. A
// statement with none of our keys is passed on as it came.
#include "datahub_fdw/commands/with_clause.hpp"
#include "datahub_fdw/catalog/problems.hpp"
#include "datahub_fdw/commands/set_property.hpp"
#include "datahub_fdw/pg/list.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/settings/table.hpp"
#include "datahub_fdw/target/partition_settings.hpp"

extern "C" {
#include "access/relation.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
}

namespace datahub::commands {
namespace {

ProcessUtility_hook_type next_utility_hook = nullptr;

// All is in PostgreSQL's memory, since an error in the statement itself jumps over us.
struct Split {
    PlannedStmt *statement; // without our keys
    List *properties = NIL; // of DefElem, with the action DEFELEM_DROP for RESET
    const RangeVar *table = nullptr;
    Oid new_table_schema = InvalidOid; // for CREATE TABLE
};

// The property that a parameter stands for, if any. Hologres writes binlog.level as binlog_level.
std::optional<std::string> property_name(const DefElem *parameter)
{
    std::string name = pg::keyword(parameter->defname);
    if (parameter->defnamespace != nullptr)
        name = fmt::format("{}.{}", parameter->defnamespace, name);
    else if (name.starts_with(sync::property_prefix))
        return name;
    for (const std::string_view group : {"auto_partitioning_", "binlog_"})
        if (name.starts_with(group))
            name[group.size() - 1] = '.';
    return find_setting(Scope::Hologres, name) != nullptr ? std::optional(name) : std::nullopt;
}

bool has_property(const List *parameters)
{
    return std::ranges::any_of(pg::items<DefElem>(parameters), [](const DefElem *parameter) {
        return property_name(parameter).has_value();
    });
}

bool changes_properties(const AlterTableCmd *command)
{
    return (command->subtype == AT_SetRelOptions || command->subtype == AT_ResetRelOptions) &&
           has_property(castNode(List, command->def));
}

bool has_property(Node *command)
{
    if (IsA(command, CreateStmt))
        return has_property(castNode(CreateStmt, command)->options);
    if (IsA(command, CreateTableAsStmt)) {
        const CreateTableAsStmt *create = castNode(CreateTableAsStmt, command);
        return create->objtype == OBJECT_TABLE && has_property(create->into->options);
    }
    if (IsA(command, AlterTableStmt)) {
        const AlterTableStmt *alter = castNode(AlterTableStmt, command);
        return alter->objtype == OBJECT_TABLE &&
               std::ranges::any_of(pg::items<AlterTableCmd>(alter->cmds), changes_properties);
    }
    return false;
}

template <class T>
T *copy_of(const T *node)
{
    return static_cast<T *>(pg::call([&] { return copyObjectImpl(node); }));
}

// Adds the properties among the parameters to the split, and returns the other parameters.
List *take_properties(const List *parameters, DefElemAction action, Split &split)
{
    List *others = NIL;
    std::vector<std::string> taken;
    for (const DefElem *parameter : pg::items<DefElem>(parameters)) {
        const std::optional<std::string> name = property_name(parameter);
        if (name && action == DEFELEM_SET && std::ranges::count(taken, *name) > 0)
            throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE,
                            fmt::format("parameter {} specified more than once",
                                        pg::quoted(parameter->defname)))
                .hint("Keep one of its values.");
        DefElem *copy = copy_of(parameter);
        if (name) {
            taken.push_back(*name);
            copy->defaction = action;
        }
        List *&list = name ? split.properties : others;
        list = pg::call([&] { return lappend(list, copy); });
    }
    return others;
}

// PostgreSQL ignores an unknown name in RESET. So a SET that has only our keys becomes a RESET
// of them, which keeps the statement's checks, its event triggers and the weakest lock.
void take_properties(AlterTableCmd *command, Split &split)
{
    List *parameters = castNode(List, command->def);
    if (command->subtype == AT_ResetRelOptions) {
        take_properties(parameters, DEFELEM_DROP, split);
    } else if (List *others = take_properties(parameters, DEFELEM_SET, split); others != NIL) {
        command->def = reinterpret_cast<Node *>(others);
    } else {
        command->subtype = AT_ResetRelOptions;
        for (DefElem *parameter : pg::items<DefElem>(parameters))
            parameter->arg = nullptr;
    }
}

void split_creation(const RangeVar *table, List *&parameters, Split &split)
{
    parameters = take_properties(parameters, DEFELEM_SET, split);
    split.table = table;
    pg::call([&] {
        split.new_table_schema = RangeVarGetCreationNamespace(table);
        // IF NOT EXISTS leaves a table that exists as it is.
        if (get_relname_relid(table->relname, split.new_table_schema) != InvalidOid)
            split.properties = NIL;
    });
}

Split split_statement(PlannedStmt *statement)
{
    if (!has_property(statement->utilityStmt) ||
        pg::call([] { return get_extension_oid("datahub_fdw", true); }) == InvalidOid)
        return {statement};

    Split split{copy_of(statement)};
    Node *command = split.statement->utilityStmt;
    if (IsA(command, CreateStmt)) {
        CreateStmt *create = castNode(CreateStmt, command);
        split_creation(create->relation, create->options, split);
    } else if (IsA(command, CreateTableAsStmt)) {
        IntoClause *into = castNode(CreateTableAsStmt, command)->into;
        split_creation(into->rel, into->options, split);
    } else {
        const AlterTableStmt *alter = castNode(AlterTableStmt, command);
        split.table = alter->relation;
        for (AlterTableCmd *each : pg::items<AlterTableCmd>(alter->cmds))
            if (changes_properties(each))
                take_properties(each, split);
    }
    return split;
}

// The table that the statement has created or altered, if any. It may ereport.
Oid find_table(const Split &split)
{
    CommandCounterIncrement();
    if (split.new_table_schema == InvalidOid)
        return RangeVarGetRelid(split.table, AccessShareLock, true);
    Relation table = try_relation_open(
        get_relname_relid(split.table->relname, split.new_table_schema), AccessShareLock);
    if (table == nullptr)
        return InvalidOid;
    // With IF NOT EXISTS, another session may have been quicker.
    const Oid oid = table->rd_createSubid != InvalidSubTransactionId ? table->rd_id : InvalidOid;
    relation_close(table, NoLock);
    return oid;
}

void set_properties(const Split &split)
{
    const Oid table = pg::call([&] { return find_table(split); });
    // Nothing syncs into a temporary table, and nothing would remove its properties when it goes.
    if (table == InvalidOid ||
        pg::call([&] { return get_rel_persistence(table); }) == RELPERSISTENCE_TEMP)
        return;

    bool partitioning_changed = false;
    for (DefElem *parameter : pg::items<DefElem>(split.properties)) {
        const std::string name = property_name(parameter).value();
        std::optional<std::string> value;
        if (parameter->defaction == DEFELEM_SET)
            value = parameter->arg != nullptr ? pg::call([&] { return defGetString(parameter); })
                                              : "true";
        sync::set_table_property(table, name, value);
        partitioning_changed |= name.starts_with(sync::partitioning_prefix);
    }
    if (!partitioning_changed)
        return;
    if (const auto settings = sync::PartitionSettings::load(table); settings.is_inconsistent)
        sync::report_problem(sync::no_sync, sync::Problem::NoPartitions, *settings.problem);
}

void process_utility(PlannedStmt *statement, const char *text, bool read_only_tree,
                     ProcessUtilityContext context, ParamListInfo parameters,
                     QueryEnvironment *environment, DestReceiver *destination,
                     QueryCompletion *completion)
{
    const Split split = pg::entry([&] { return split_statement(statement); });
    next_utility_hook(split.statement, text, read_only_tree, context, parameters, environment,
                      destination, completion);
    if (split.properties != NIL)
        pg::entry([&] { set_properties(split); });
}

} // namespace

void install_with_clause_hook()
{
    if (!process_shared_preload_libraries_in_progress)
        return;
    next_utility_hook =
        ProcessUtility_hook != nullptr ? ProcessUtility_hook : standard_ProcessUtility;
    ProcessUtility_hook = process_utility;
}

} // namespace datahub::commands
