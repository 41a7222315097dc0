// CALL datahub.sync_schema: a sync for each foreign table of one schema that has a table of the
// same name in another.
//
// All syncs are set up in one transaction, so that none runs before the others have their
// properties, and a mistake in those changes nothing. Any other failure belongs to one table. The
// rest go on, and the call ends with an error that lists the failures.
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/commands/create_sync.hpp"
#include "datahub_fdw/commands/sync.hpp"
#include "datahub_fdw/commands/validate.hpp"
#include "datahub_fdw/pg/error_state.hpp"
#include "datahub_fdw/pg/json.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/settings/table.hpp"
#include "datahub_fdw/target/plan.hpp"
#include "datahub_fdw/target/rights.hpp"

extern "C" {
#include "catalog/namespace.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"
}

namespace datahub::sync {
namespace {

struct GivenProperty {
    const Setting *key;
    std::optional<std::string> value;
};

struct Table {
    Sync sync; // has only the source, the target and their names until it is set up
    Totals totals{};
    std::optional<pg::Error> failure{};
};

// The name is read as in SQL. One that is not valid there, such as my-shop, is taken as it is.
Oid schema_argument(FunctionCallInfo fcinfo, int index, const char *argument)
{
    const std::string given = pg::datum_string(pg::required_argument(fcinfo, index, argument));
    std::string scratch = given;
    return pg::call([&] {
        List *names = NIL;
        const bool is_identifier =
            SplitIdentifierString(scratch.data(), '.', &names) && list_length(names) == 1;
        return LookupExplicitNamespace(
            is_identifier ? static_cast<const char *>(linitial(names)) : given.c_str(), false);
    });
}

// An array stands for a list with commas, as in `columns`.
std::optional<std::string> property_text(const pg::Json &value)
{
    if (!value.elements)
        return value.text;
    std::vector<std::string> items;
    for (const pg::Json &element : *value.elements)
        if (element.text)
            items.push_back(*element.text);
    return client::join(items);
}

std::vector<GivenProperty> property_arguments(FunctionCallInfo fcinfo)
{
    std::vector<GivenProperty> properties;
    if (const std::optional<std::string> mode = pg::optional_text_argument(fcinfo, 2))
        properties.push_back({&find_property_key("sync_mode"), mode});
    if (PG_ARGISNULL(4))
        return properties;
    const auto members = pg::json_members(PG_GETARG_DATUM(4));
    if (!members)
        throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE, "properties must be a JSON object")
            .hint(R"(For example: properties => '{"on_error": "dead_letter"}'.)");
    for (const pg::Json &member : *members) {
        std::string name = pg::keyword(member.key);
        if (name.starts_with(property_prefix))
            name.erase(0, property_prefix.size());
        const Setting *key = &find_property_key(name);
        if (std::ranges::count(properties, key, &GivenProperty::key) > 0)
            throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE,
                            fmt::format("property {} is given twice", pg::quoted(key->name)))
                .hint("Keep one of the two.");
        properties.push_back({key, property_text(member)});
    }
    // What an expression means depends on other keys, such as sync_mode and timezone.
    std::stable_partition(properties.begin(), properties.end(), [](const GivenProperty &property) {
        return property.key->name != "filter" && property.key->name != "mapping";
    });
    return properties;
}

std::string schema_name(Oid schema)
{
    return pg::quoted(pg::call([&] { return get_namespace_name(schema); }));
}

std::vector<Table> match_tables(Oid source_schema, Oid target_schema)
{
    std::vector<Table> tables;
    std::vector<std::string> unmatched;
    for (const pg::ResultRow &row : pg::query_bookkeeping(
             "SELECT f.oid, f.oid::regclass::text, t.oid, t.oid::regclass::text"
             " FROM pg_class f"
             " LEFT JOIN pg_class t ON (t.relnamespace, t.relname) = ($2, f.relname)"
             "                     AND t.relkind IN ('r', 'p')"
             " WHERE f.relnamespace = $1 AND f.relkind = 'f' ORDER BY f.relname",
             {source_schema, target_schema})) {
        if (!is_datahub_table(row.get<Oid>(0)))
            continue;
        if (!row.nullable<Oid>(2)) {
            unmatched.push_back(row.get<std::string>(1));
            continue;
        }
        Sync &sync = tables.emplace_back().sync;
        sync.source = row.get<Oid>(0);
        sync.source_name = row.get<std::string>(1);
        sync.target = row.get<Oid>(2);
        sync.target_name = row.get<std::string>(3);
    }

    if (tables.empty() && unmatched.empty())
        throw pg::Error(ERRCODE_UNDEFINED_TABLE,
                        fmt::format("schema {} has no foreign table of datahub_fdw",
                                    schema_name(source_schema)))
            .hint("The first argument is the schema that IMPORT FOREIGN SCHEMA has filled.");
    if (unmatched.empty())
        return tables;
    pg::Error report(tables.empty() ? ERRCODE_UNDEFINED_TABLE : ERRCODE_SUCCESSFUL_COMPLETION,
                     fmt::format("schema {} has no table for {}", schema_name(target_schema),
                                 client::join(unmatched)));
    report.hint("To sync a foreign table, create a table of the same name, for example with "
                "datahub.create_target.");
    if (tables.empty())
        throw report;
    report.report(NOTICE);
    return tables;
}

void set_property(const Sync &sync, const GivenProperty &property)
{
    pg::execute(fmt::format("CALL datahub.set_sync_property({}, '{}', {})", call_arguments(sync),
                            property.key->name,
                            property.value ? pg::sql_literal(*property.value) : "NULL"));
}

// Whoever may create a foreign table in the schema could name it after any table, and fill that
// from a topic of their own. The caller has chosen only the schema, and so trusts only its owner.
void check_source_owner(const Sync &sync)
{
    const Oid owner = owner_of(sync.source);
    if (pg::query_bookkeeping("SELECT pg_has_role($1, $2, 'USAGE') OR pg_has_role($1, $3, 'USAGE')"
                              " OR pg_has_role($1, n.nspowner, 'USAGE') FROM pg_class c"
                              " JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = $4",
                              {owner, GetUserId(), owner_of(sync.target), sync.source})
            .at(0)
            .get<bool>(0))
        return;
    throw pg::Error(ERRCODE_INSUFFICIENT_PRIVILEGE,
                    fmt::format("the owner of {} would choose what is written to {}",
                                sync.source_name, sync.target_name))
        .detail("That role owns neither the table nor the foreign table's schema.")
        .hint(fmt::format("If you trust it, create this sync by name, and repeat the call: CALL "
                          "datahub.set_sync_property({}, 'sync_mode', NULL)",
                          call_arguments(sync)));
}

// The syncs that are yet to be set up count too, and so do those that were refused for this.
void check_foreign_keys(const Sync &sync, std::span<const Oid> targets)
{
    with_config(sync, [&](const SyncConfig &config) {
        if (!config.properties.is_mirror && !config.properties.apply_as)
            refuse_unordered_actions(config, foreign_keys_of(Target(sync.target).family()),
                                     targets);
    });
}

// Throws only for a mistake in the properties. After any other, the table's sync is as it was.
void set_up(Table &table, const std::vector<GivenProperty> &properties,
            std::span<const Oid> targets)
{
    bool is_setting_properties = false;
    table.failure = pg::attempt([&] {
        if (!find_sync(table.sync.source, table.sync.target))
            check_source_owner(table.sync);
        table.sync = find_or_create_sync(table.sync.source, table.sync.target);
        is_setting_properties = true;
        for (const GivenProperty &property : properties)
            set_property(table.sync, property);
        is_setting_properties = false;
        check_foreign_keys(table.sync, targets);
        validate(table.sync);
    });
    if (table.failure && is_setting_properties)
        throw table.failure->context(
            fmt::format("setting the properties of the {}", describe(table.sync)));
}

void start(Table &table)
{
    if (!table.failure)
        table.failure = pg::attempt([&] {
            pg::execute(fmt::format("CALL datahub.start_sync({})", call_arguments(table.sync)));
        });
}

void run(Table &table, CallTransactions &transactions)
{
    table.failure.reset();
    try {
        catch_up(table.sync, transactions, table.totals);
    } catch (const pg::Error &error) {
        if (error.sqlstate() == ERRCODE_QUERY_CANCELED || pg::rollback_is_required())
            throw;
        table.failure = error;
    }
}

// A sync that fails on a foreign key gets another turn as long as some other sync has finished.
void run_all(std::vector<Table> &tables, CallTransactions &transactions)
{
    std::vector<Table *> pending;
    for (Table &table : tables)
        if (!table.failure)
            pending.push_back(&table);
    auto needs_no_other_turn = [](const Table *table) {
        return !table->failure || table->failure->sqlstate() != ERRCODE_FOREIGN_KEY_VIOLATION;
    };
    do {
        for (Table *table : pending)
            run(*table, transactions);
    } while (std::erase_if(pending, needs_no_other_turn) > 0);
}

bool has_failed(const Table &table)
{
    return table.failure.has_value();
}

// `outcome` says what has become of the syncs that did not fail.
void report_failures(const std::vector<Table> &tables, std::string_view outcome)
{
    std::vector<std::string> lines;
    std::optional<int> sqlstate;
    for (const Table &table : tables) {
        if (!table.failure)
            continue;
        pg::Error failure = *table.failure;
        const bool has_begun = table.totals.transactions > 0;
        failure.prefix(
            fmt::format("{} failed{}", describe(table.sync),
                        has_begun ? fmt::format(" with {}", describe(table.totals)) : ""));
        failure.report(WARNING);
        lines.push_back(failure.message());
        sqlstate = sqlstate.value_or(failure.sqlstate());
    }
    if (!sqlstate)
        return;
    const std::string message = fmt::format("{} of {} syncs failed", lines.size(), tables.size());
    if (lines.size() < tables.size())
        lines.emplace_back(outcome);
    throw pg::Error(*sqlstate, message)
        .detail(client::join(lines, "\n"))
        .hint("The warning for each failure has its hint. Fix the causes, and repeat the call.");
}

} // namespace

DATAHUB_SQL_FUNCTION(datahub_sync_schema)
{
    pg::call([] { PreventCommandIfReadOnly("datahub.sync_schema"); });
    const Oid source_schema = schema_argument(fcinfo, 0, "source_schema");
    const Oid target_schema = schema_argument(fcinfo, 1, "target_schema");
    const bool in_background = DatumGetBool(pg::required_argument(fcinfo, 3, "start"));
    const std::vector<GivenProperty> properties = property_arguments(fcinfo);

    CallTransactions transactions(fcinfo);
    std::vector<Table> tables;
    transactions.run_with_retries([&] {
        tables = match_tables(source_schema, target_schema);
        std::vector<Oid> targets;
        targets.reserve(tables.size());
        for (const Table &table : tables)
            targets.push_back(table.sync.target);
        for (Table &table : tables)
            set_up(table, properties, targets);
        if (in_background)
            std::ranges::for_each(tables, start);
        // With nothing to keep, we must not commit what the caller did before.
        if (std::ranges::all_of(tables, has_failed))
            report_failures(tables, "");
    });

    if (!in_background)
        run_all(tables, transactions);
    for (const Table &table : tables)
        if (in_background && !table.failure)
            pg::Error(ERRCODE_SUCCESSFUL_COMPLETION,
                      fmt::format("{}: started", describe(table.sync)))
                .report(NOTICE);

    report_failures(tables, !transactions.commits()
                                ? "The others are rolled back with the caller's transaction."
                            : in_background ? "The others are started."
                                            : "The others have caught up and committed.");
    transactions.finish();
    PG_RETURN_VOID();
}

} // namespace datahub::sync
