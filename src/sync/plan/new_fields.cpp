#include <fmt/format.h>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/source/imported_fields.hpp"
#include "datahub_fdw/sync/catalog/known_fields.hpp"
#include "datahub_fdw/sync/catalog/stored_properties.hpp"
#include "datahub_fdw/sync/catalog/warnings.hpp"
#include "datahub_fdw/sync/plan/new_fields.hpp"
#include "datahub_fdw/sync/plan/rights.hpp"
#include "datahub_fdw/sync/plan/table_plan.hpp"

namespace datahub::sync {
namespace {

std::optional<std::string> source_column_for(const Sync &sync, const client::Field &field)
{
    for (const SourceColumn &column : load_source_definition(sync.source).columns)
        if (column.origin == Origin::Field && client::equal_ignoring_case(column.field, field.name))
            return column.name;
    return std::nullopt;
}

// Long names can become equal when they are cut. They are then numbered, as on import.
std::string new_source_column(const Sync &sync, const client::Field &field)
{
    const Source source = load_source_definition(sync.source);
    std::string name = column_name_for(field);
    for (int n = 2; find_column(source, name) != nullptr; n++)
        name = sql_name_for(field.name, fmt::format("_{}", n));
    return name;
}

// Nullable whatever the field says: the records before it have no value.
std::string add_to_source_command(const Sync &sync, client::Field field)
{
    field.not_null = false;
    return fmt::format("ALTER FOREIGN TABLE {} ADD COLUMN {}", sync.source_name,
                       column_definition(field, new_source_column(sync, field)));
}

std::string name_in_target(const Properties &properties, const client::Field &field,
                           const std::string &source_column)
{
    SourceColumn column{};
    column.name = source_column;
    column.field = pg::from_utf8(field.name);
    return target_name_for(*properties.format, column);
}

// Nothing if the field needs no column in the target, or has one.
std::optional<std::string> add_to_target_command(const Sync &sync, const Properties &properties,
                                                 const client::Field &field,
                                                 const std::string &source_column)
{
    if (properties.format->control.has(field.name))
        return std::nullopt;
    const std::string name = name_in_target(properties, field, source_column);
    const Target target(sync.target, key_choice(properties));
    if (target.find_column(source_column) != InvalidAttrNumber ||
        target.find_column(name) != InvalidAttrNumber)
        return std::nullopt;
    return fmt::format("ALTER TABLE {} ADD COLUMN {} {}", sync.target_name,
                       pg::sql_identifier(name), pg::type_name(natural_type(field.type)));
}

std::string hint_to_copy(const Sync &sync, const Properties &properties, const client::Field &field)
{
    const std::optional<std::string> present = source_column_for(sync, field);
    std::vector<std::string> commands;
    if (!present)
        commands.push_back(add_to_source_command(sync, field));
    if (const auto command = add_to_target_command(
            sync, properties, field, present ? *present : new_source_column(sync, field)))
        commands.push_back(*command);
    return fmt::format("To copy it from now on, {}add it as the tables' owner: {}",
                       properties.columns.empty() ? ""
                                                  : "list it in the property \"columns\", and ",
                       client::join(commands, "; "));
}

void add_to_target(const Sync &sync, const Properties &properties, const client::Field &field,
                   const std::string &source_column)
{
    if (properties.format->control.has(field.name))
        return;
    if (const auto command = add_to_target_command(sync, properties, field, source_column))
        run_as(sync, role_for(sync, properties, sync.target), [&] { pg::execute(*command); });

    // Or the column would stay empty, and nobody would be told.
    if (!properties.columns.empty()) {
        std::vector<std::string> columns = load_properties(sync).columns;
        columns.push_back(name_in_target(properties, field, source_column));
        std::ranges::transform(columns, columns.begin(), pg::sql_identifier);
        store_sync_property(sync.id, "columns", client::join(columns));
    }
}

void add_field(const Sync &sync, const Properties &properties, const client::Field &field)
{
    try {
        if (!source_column_for(sync, field))
            run_as(sync, role_for(sync, properties, sync.source),
                   [&] { pg::execute(add_to_source_command(sync, field)); });
        add_to_target(sync, properties, field, source_column_for(sync, field).value());
    } catch (pg::Error &error) {
        if (error.sqlstate() == ERRCODE_INSUFFICIENT_PRIVILEGE)
            error.hint("With new_fields = 'add', the sync's owner must own the source and the "
                       "target. Or add the column to both by hand.");
        error.prefix(fmt::format("could not add the topic's new field {}",
                                 pg::quoted(pg::printable(field.name))));
        throw;
    }
}

// A source column that the sync does not read may be there for another sync's sake.
bool is_dealt_with(const Sync &sync, const Properties &properties, const client::Field &field)
{
    const std::optional<std::string> name = source_column_for(sync, field);
    if (!name || !properties.columns.empty())
        return name.has_value();
    const SyncConfig config(sync, properties);
    const TablePlan plan(config, sync.target);
    return plan.reads(*std::ranges::find(plan.config.source.columns, *name, &SourceColumn::name)) ||
           plan.target.find_column(*name) != InvalidAttrNumber;
}

// The warning outlasts its cause, since the rows that were written meanwhile still lack the values.
void warn_of_ignored_field(const Sync &sync, const Properties &properties,
                           const client::Field &field)
{
    const std::string name = comparable(field.name);
    warn(sync.id, fmt::format("new field {}", name),
         pg::Error(ERRCODE_WARNING,
                   fmt::format("the sync has run without copying the topic's new field {}",
                               pg::quoted(name)))
             .hint(fmt::format("{}\nThe values that were passed over must be loaded separately.",
                               hint_to_copy(sync, properties, field))));
}

// The fields that are not new at a sync's first run.
std::vector<std::string> first_known_fields(const Sync &sync, const Properties &properties,
                                            const client::Schema &schema)
{
    std::vector<std::string> known;
    for (const client::Field &field : schema.fields) {
        const bool is_left_out = !source_column_for(sync, field);
        if (is_left_out && was_appended_after_import(sync.source, field))
            continue;
        const std::string &name = known.emplace_back(comparable(field.name));
        if (is_left_out && properties.on_new_field() == NewFields::Add &&
            !properties.format->control.has(field.name))
            warn(sync.id, fmt::format("new field {}", name),
                 pg::Error(ERRCODE_WARNING,
                           fmt::format("field {} is not in {}, and will not be added",
                                       pg::quoted(name), sync.source_name))
                     .detail("Only a field that comes after the source's import, or after the "
                             "sync's first run, is new.")
                     .hint(hint_to_copy(sync, properties, field)));
    }
    return known;
}

} // namespace

void handle_new_fields(const Sync &sync, const Properties &properties, const client::Schema &schema)
{
    // Until the sync has positions, its source may still be pointed at another topic.
    const auto before = sync.topic_created ? load_known_fields(sync.id) : std::nullopt;
    std::vector<std::string> known =
        before ? *before : first_known_fields(sync, properties, schema);
    for (const client::Field &field : schema.fields) {
        const std::string name = comparable(field.name);
        if (std::ranges::count(known, name) > 0)
            continue;
        if (properties.on_new_field() == NewFields::Add) {
            pg::with_brief_lock_waits([&] { add_field(sync, properties, field); });
        } else if (!is_dealt_with(sync, properties, field)) {
            if (properties.on_new_field() == NewFields::Stop)
                throw pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                                fmt::format("the topic has a new field {}, which {} lacks",
                                            pg::quoted(name), sync.source_name))
                    .detail("The property new_fields is \"stop\".")
                    .hint(fmt::format(
                        "{}\nTo leave out the values of this and every later new field: {}",
                        hint_to_copy(sync, properties, field),
                        set_sync_property_command(sync, "new_fields", "ignore")));
            if (properties.columns.empty())
                warn_of_ignored_field(sync, properties, field);
            continue;
        }
        known.push_back(name);
    }

    if (known != before)
        store_known_fields(sync.id, known);
}

} // namespace datahub::sync
