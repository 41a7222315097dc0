#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/plan/column_matching.hpp"

extern "C" {
#include "catalog/namespace.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteHandler.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
}

namespace datahub::sync {
namespace {

constexpr std::string_view how_to_fill =
    "fill it from a source column of that name, listed in datahub_columns if that is set, or from "
    "the sync's property \"mapping\".";

Source open_source(const Sync &sync, const Properties &properties)
{
    pg::call([&] { LockRelationOid(sync.source, AccessShareLock); });
    Source source = load_source(sync.source, sync.owner);
    for (SourceColumn &column : source.columns)
        column.timestamp_unit = properties.timestamp_unit.value_or(column.timestamp_unit);
    return source;
}

Node *default_of(const Target &target, AttrNumber column)
{
    return pg::call([&] { return build_column_default(target.relation(), column); });
}

bool is_serial_or_identity(const Target &target, AttrNumber column)
{
    if (target.column(column)->attidentity != '\0')
        return true;
    const Node *value = strip_implicit_coercions(default_of(target, column));
    return value != nullptr && IsA(value, FuncExpr) &&
           reinterpret_cast<const FuncExpr *>(value)->funcid == F_NEXTVAL;
}

bool refuses_null(Form_pg_attribute column)
{
    if (column->attnotnull)
        return true;
    return pg::call([&] { return get_typtype(column->atttypid); }) == TYPTYPE_DOMAIN &&
           pg::attempt([&] {
               pg::call([&] { domain_check(0, true, column->atttypid, nullptr, nullptr); });
           });
}

void check_may_go_unfilled(const Target &target, AttrNumber column)
{
    const Form_pg_attribute form = target.column(column);
    if (form->attidentity != '\0' || default_of(target, column) != nullptr || !refuses_null(form))
        return;
    const std::string name = target.column_name(column);
    throw pg::Error(ERRCODE_NOT_NULL_VIOLATION, "Column " + pg::quoted(name) + " of " +
                                                    target.name() +
                                                    " not allow null and no default value")
        .detail("Nothing in the source fills it.")
        .hint(target.is_key(column) || !form->attnotnull
                  ? "Give it a default, or " + std::string(how_to_fill)
                  : "ALTER TABLE " + target.name() + " ALTER COLUMN " + pg::sql_identifier(name) +
                        " DROP NOT NULL; or give it a default, or a mapping.");
}

WriteShape shape_of(const Setup &setup)
{
    const Target &target = setup.target;
    WriteShape shape;
    for (const AttrNumber column : target.columns()) {
        const auto key = std::ranges::find(target.key(), column, &Target::KeyColumn::number);
        const bool is_key = key != target.key().end();
        if (setup.is_filled(column)) {
            shape.filled.push_back(column);
            if (is_key && key->one_image)
                continue;
            const bool fixed = target.column(column)->attidentity == ATTRIBUTE_IDENTITY_ALWAYS;
            (fixed ? shape.immutable : shape.overwritten).push_back(column);
        } else if (target.column(column)->attgenerated == '\0') {
            check_may_go_unfilled(target, column);
            if (setup.properties.upsert_mode != UpsertMode::Update && !is_key &&
                !is_serial_or_identity(target, column))
                shape.overwritten.push_back(column);
        }
    }
    return shape;
}

void require_privilege(Oid relation, AclMode mode, const char *privilege,
                       const std::function<std::vector<AttrNumber>()> &columns)
{
    const Oid role = GetUserId();
    if (pg::call([&] { return pg_class_aclcheck(relation, role, mode); }) == ACLCHECK_OK)
        return;
    if (mode == ACL_DELETE)
        throw missing_privilege(relation, privilege);
    // With no column to name, SQL still asks for the privilege on some column.
    require_some_privilege(relation, mode, privilege);
    for (const AttrNumber column : columns())
        if (pg::call([&] { return pg_attribute_aclcheck(relation, column, role, mode); }) !=
            ACLCHECK_OK)
            throw missing_privilege(relation, privilege + (" (" + pg::sql_identifier(pg::call([&] {
                                                               return get_attname(relation, column,
                                                                                  false);
                                                           })) +
                                                           ")"));
}

void require_schema_usage(Oid relation)
{
    pg::call(
        [&] { LookupExplicitNamespace(get_namespace_name(get_rel_namespace(relation)), false); });
}

} // namespace

void as_sync(const Sync &sync, const Properties &properties, const std::function<void()> &body)
{
    if (sync.owner == InvalidOid)
        throw pg::Error(ERRCODE_UNDEFINED_OBJECT, "the role that owned the sync no longer exists")
            .hint("As a superuser, CALL datahub.set_sync_owner(" + call_arguments(sync) +
                  ", 'new_owner')");
    if (sync.source == InvalidOid)
        throw pg::Error(ERRCODE_UNDEFINED_TABLE,
                        "the sync's source " + sync.source_name + " no longer exists")
            .hint("Create a foreign table of that name, as its former owner or the sync's, and the "
                  "sync resumes; or CALL "
                  "datahub.drop_sync(" +
                  call_arguments(sync) + ")");
    pg::as_role(sync.owner, [&] {
        // YMD, so that a date like 01/02/2024 is refused and not guessed at.
        pg::with_settings({{"timezone", properties.timezone.c_str()},
                           {"datestyle", "ISO, YMD"},
                           {"intervalstyle", "postgres"},
                           {"extra_float_digits", "1"},
                           {"bytea_output", "hex"},
                           {"array_nulls", "on"}},
                          body);
    });
}

Setup::Setup(Sync given_sync, Properties given_properties)
    : sync(std::move(given_sync)), properties(std::move(given_properties)), target(sync.target),
      source(open_source(sync, properties)),
      filter(properties.filter.empty() ? nullptr : parse_condition(properties.filter, sync.source)),
      fills(match_columns(*this)), shape(shape_of(*this))
{
    check_mode_was_chosen(field_names(source));
}

bool Setup::is_filled(AttrNumber column) const
{
    return std::ranges::binary_search(fills, column, {}, &Fill::target);
}

bool Setup::reads(const SourceColumn &column) const
{
    return is_extra(layout(), column) ||
           (filter != nullptr && reads_column(filter, column.attnum)) ||
           std::ranges::any_of(fills, [&](const Fill &fill) { return fill.reads(column); });
}

std::string Setup::set_mode_command(std::string_view mode) const
{
    return sets_own_property(sync.id, "sync_mode")
               ? set_sync_property_command(sync, "sync_mode", mode)
               : set_table_property_command(sync.target, "sync_mode", mode);
}

bool Setup::key_is_filled() const
{
    return keyed() && std::ranges::all_of(target.key(), [&](const Target::KeyColumn &key) {
               return is_filled(key.number);
           });
}

Action Setup::write_action() const
{
    if (!keyed())
        return Action::Append;
    return properties.upsert_mode == UpsertMode::Ignore ? Action::InsertIfAbsent
                                                        : Action::Overwrite;
}

void Setup::check_mode_was_chosen(const std::vector<std::string> &field_names) const
{
    const Layout *likely = properties.sync_mode_was_set ? nullptr : recognize_layout(field_names);
    if (likely != nullptr)
        throw pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                        sync.source_name + " is a change stream, but datahub_sync_mode is not set")
            .detail("It has the field " + pg::quoted(likely->operation_field()) +
                    ". In the default mode its deletes would become writes.")
            .hint(set_mode_command(likely->mode) +
                  "; or set it to 'none' to copy every record as it is.");
}

void Setup::check_key() const
{
    if (layout().has_changes() && !keyed())
        throw pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "sync_mode " + pg::quoted(layout().mode) + " needs a primary key on " +
                            target.name())
            .detail("Updates and deletes find their row by it.")
            .hint("ALTER TABLE " + target.name() + " ADD PRIMARY KEY (...)");

    const RuleLock *rules = target.relation()->rd_rules;
    for (int i = 0; keyed() && rules != nullptr && i < rules->numLocks; i++)
        if (rules->rules[i]->event == CMD_INSERT || rules->rules[i]->event == CMD_UPDATE)
            throw pg::Error(ERRCODE_FEATURE_NOT_SUPPORTED,
                            "cannot sync into " + target.name() +
                                ", which has a primary key and an INSERT or UPDATE rule")
                .detail("INSERT ... ON CONFLICT cannot be used with such rules.")
                .hint("Replace the rule with a trigger.");

    for (const Target::KeyColumn &key : target.key()) {
        if (is_filled(key.number) || !layout().has_changes())
            continue;
        throw pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "primary key column " + pg::quoted(target.column_name(key.number)) +
                            " of " + target.name() + " is not filled")
            .detail("A change must tell which row it is for.")
            .hint("Make it an ordinary column, and " + std::string(how_to_fill));
    }
}

void Setup::check_privileges() const
{
    require_schema_usage(source.relid);
    require_schema_usage(target.relid());
    require_privilege(source.relid, ACL_SELECT, "SELECT", [&] {
        std::vector<AttrNumber> read;
        for (const SourceColumn &column : source.columns)
            if (reads(column))
                read.push_back(column.attnum);
        return read;
    });

    require_privilege(target.relid(), ACL_INSERT, "INSERT", [&] { return shape.filled; });
    if (!keyed())
        return;
    const bool updates = !shape.overwritten.empty() &&
                         (layout().has_changes() || write_action() == Action::Overwrite);
    require_privilege(target.relid(), ACL_SELECT, "SELECT", [&] {
        std::vector<AttrNumber> read = updates ? shape.overwritten : std::vector<AttrNumber>{};
        for (const Target::KeyColumn &key : target.key())
            read.push_back(key.number);
        return read;
    });
    if (updates)
        require_privilege(target.relid(), ACL_UPDATE, "UPDATE", [&] { return shape.overwritten; });
    if (layout().has_changes())
        require_privilege(target.relid(), ACL_DELETE, "DELETE", nullptr);
}

void with_setup(const Sync &sync, const std::function<void(const Setup &)> &body)
{
    const Properties properties = load_properties(sync);
    as_sync(sync, properties, [&] {
        const Setup setup(sync, properties);
        setup.check_key();
        setup.check_privileges();
        body(setup);
    });
}

} // namespace datahub::sync
