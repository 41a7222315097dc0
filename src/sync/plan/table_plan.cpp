#include "datahub_fdw/sync/plan/table_plan.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/catalog/privileges.hpp"
#include "datahub_fdw/sync/decode/formats.hpp"
#include "datahub_fdw/sync/error_policy.hpp"
#include "datahub_fdw/sync/plan/rights.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
}

namespace datahub::sync {
namespace {

constexpr std::string_view how_to_fill =
    "fill it from a source column of that name, listed in datahub_columns if that is set, or from "
    "the sync's property \"mapping\".";

bool refuses_null(Form_pg_attribute column)
{
    if (column->attnotnull)
        return true;
    if (pg::call([&] { return get_typtype(column->atttypid); }) != TYPTYPE_DOMAIN)
        return false;
    const std::optional<pg::Error> error = pg::attempt(
        [&] { pg::call([&] { domain_check(0, true, column->atttypid, nullptr, nullptr); }); });
    if (error && is_environmental(*error))
        throw pg::Error(*error);
    return error.has_value();
}

void check_may_go_unfilled(const Target &target, AttrNumber column)
{
    const Form_pg_attribute form = target.column(column);
    if (form->attidentity != '\0' || target.default_of(column) != nullptr || !refuses_null(form))
        return;
    const std::string name = target.column_name(column);
    throw pg::Error(ERRCODE_NOT_NULL_VIOLATION,
                    fmt::format("Column {} of {} not allow null and no default value",
                                pg::quoted(name), target.name()))
        .detail("Nothing in the source fills it.")
        .hint(target.is_key(column) || !form->attnotnull
                  ? fmt::format("Give it a default, or {}", how_to_fill)
                  : fmt::format("ALTER TABLE {} ALTER COLUMN {} DROP NOT NULL; or give it a "
                                "default, or a mapping.",
                                target.name(), pg::sql_identifier(name)));
}

void check_mode_was_chosen(const SyncConfig &config, const std::vector<std::string> &field_names)
{
    const Format *likely =
        config.properties.sync_mode_was_set ? nullptr : recognize_format(field_names);
    if (likely != nullptr)
        throw pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                        fmt::format("{} is a change stream, but datahub_sync_mode is not set",
                                    config.sync.source_name))
            .detail(fmt::format("It has the field {}. In the default mode its deletes would "
                                "become writes.",
                                pg::quoted(likely->control.name(0))))
            .hint(fmt::format("{}; or set it to 'none' to copy every record as it is.",
                              config.set_mode_command(likely->mode)));
}

void check_write_privileges(const TablePlan &plan)
{
    const Oid table = plan.target.relid();
    const bool has_changes = plan.config.format().has_changes;
    require_schema_usage(table);
    require_privilege(table, ACL_INSERT, plan.filled);
    if (!plan.keyed())
        return;

    const bool updates = has_changes || plan.properties.upsert_mode != UpsertMode::Ignore;
    const Columns updated = updates ? plan.overwritten() : Columns{};
    std::vector<AttrNumber> read = updated;
    for (const Target::KeyColumn &key : plan.target.key())
        read.push_back(key.number);
    require_privilege(table, ACL_SELECT, read);
    if (!updated.empty())
        require_privilege(table, ACL_UPDATE, updated);
    if (has_changes)
        require_privilege(table, ACL_DELETE);
}

} // namespace

TablePlan::TablePlan(const SyncConfig &given_config, Oid relid)
    : config(given_config), properties(config.properties), target(relid),
      role(role_for(config.sync, properties, target.family()))
{
    if (!properties.filter.empty())
        as_source_owner(config,
                        [&] { filter = parse_condition(properties.filter, config.sync.source); });
    sources = match_columns(config, target, filter);
    for (const ColumnSource &source : sources)
        filled.push_back(source.target);

    as_writer([&] {
        for (const AttrNumber column : target.columns())
            if (!contains(filled, column) && !target.is_generated(column))
                check_may_go_unfilled(target, column);
        traits = TableTraits::of(target, filled);
    });
    check_mode_was_chosen(config, field_names(config.source));
}

void TablePlan::as_writer(const std::function<void()> &body) const
{
    run_as(config.sync, role, body);
}

bool TablePlan::key_is_filled() const
{
    return keyed() && std::ranges::all_of(target.key(), [&](const Target::KeyColumn &key) {
               return contains(filled, key.number);
           });
}

bool TablePlan::reads(const SourceColumn &column) const
{
    return is_control_column(config.format(), column) ||
           (filter != nullptr && reads_column(filter, column.attnum)) ||
           std::ranges::any_of(sources, [&](const auto &source) { return source.reads(column); });
}

// A key column whose equal values are identical needs no update, and an identity column that is
// GENERATED ALWAYS can have none. A replacement resets what it does not fill, apart from sequences.
Columns TablePlan::overwritten() const
{
    Columns columns = target.columns();
    std::erase_if(columns, [&](AttrNumber column) {
        const auto key = std::ranges::find(target.key(), column, &Target::KeyColumn::number);
        const bool is_key = key != target.key().end();
        if (contains(filled, column))
            return (is_key && key->one_image) ||
                   target.column(column)->attidentity == ATTRIBUTE_IDENTITY_ALWAYS;
        return properties.upsert_mode == UpsertMode::Update || is_key ||
               target.is_generated(column) || target.is_serial_or_identity(column);
    });
    return columns;
}

void TablePlan::check_key() const
{
    const Format &format = config.format();
    if (format.has_changes && !keyed())
        throw pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                        fmt::format("sync_mode {} needs a primary key on {}",
                                    pg::quoted(format.mode), target.name()))
            .detail("Updates and deletes find their row by it.")
            .hint(fmt::format("ALTER TABLE {} ADD PRIMARY KEY (...)", target.name()));

    if (keyed() && traits.has_write_rules)
        throw pg::Error(ERRCODE_FEATURE_NOT_SUPPORTED,
                        fmt::format("cannot sync into {}, which has a primary key and an INSERT or "
                                    "UPDATE rule",
                                    target.name()))
            .detail("INSERT ... ON CONFLICT cannot be used with such rules.")
            .hint("Replace the rule with a trigger.");

    for (const Target::KeyColumn &key : target.key())
        if (format.has_changes && !contains(filled, key.number))
            throw pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                            fmt::format("primary key column {} of {} is not filled",
                                        pg::quoted(target.column_name(key.number)), target.name()))
                .detail("A change must tell which row it is for.")
                .hint(fmt::format("Make it an ordinary column, and {}", how_to_fill));
}

// The direct writer checks nothing itself, so the writing role's privileges are checked here too.
void TablePlan::check_privileges() const
{
    std::vector<AttrNumber> read;
    for (const SourceColumn &column : config.source.columns)
        if (reads(column))
            read.push_back(column.attnum);
    require_schema_usage(config.source.relid);
    require_privilege(config.source.relid, ACL_SELECT, read);
    check_write_privileges(*this);
    if (role != config.sync.owner)
        as_writer([&] { check_write_privileges(*this); });
}

std::unique_ptr<Decoder> open_decoder(const SyncConfig &config, const client::Topic &topic)
{
    std::vector<std::string> fields;
    for (const client::Field &field : topic.schema->fields)
        fields.push_back(field.name);
    check_mode_was_chosen(config, fields);
    try {
        return make_decoder(config.format(), topic);
    } catch (const DecodeError &error) {
        throw to_error(ERRCODE_UNDEFINED_COLUMN, error);
    }
}

} // namespace datahub::sync
