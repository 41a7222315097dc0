#include "datahub_fdw/sync/route/ddl.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/catalog/warnings.hpp"
#include "datahub_fdw/sync/plan/members.hpp"
#include "datahub_fdw/sync/plan/rights.hpp"

extern "C" {
#include "catalog/pg_type.h"
}

namespace datahub::sync {
namespace {

// Collects the definitions of new columns.
class NewColumns {
public:
    void add(const Member &member, const client::Cell &value)
    {
        const auto [other, is_new] = members_.try_emplace(column_name_for(member), &member);
        if (is_new)
            define(other->first, pg::type_name(column_type_for(member, value)));
        else if (other->second != nullptr)
            throw colliding_members(*other->second, member);
    }

    // A member of the same name then makes no column.
    void add(const std::string &name, const std::string &type)
    {
        if (members_.try_emplace(name, nullptr).second)
            define(name, type);
    }

    bool has(const std::string &name) const { return members_.contains(name); }
    const std::vector<std::string> &definitions() const { return definitions_; }

private:
    void define(const std::string &name, const std::string &type)
    {
        definitions_.push_back(fmt::format("{} {}", pg::sql_identifier(name), type));
    }

    std::map<std::string, const Member *> members_;
    std::vector<std::string> definitions_;
};

// In UTF-8, and empty if the table has none.
std::vector<std::string> key_of(const SyncConfig &config, const SourceName &source,
                                const SourceTable &table)
{
    const Properties &properties = config.properties;
    const std::vector<std::string> *given = best_match(properties.primary_keys, source);
    // RDS for MySQL names a hidden column as the key of a table that has none.
    const auto is_carried = [&](const std::string &name) {
        return std::ranges::count(table.members, name, &Member::name) > 0;
    };
    if (table.key && (given == nullptr || std::ranges::any_of(*table.key, is_carried)))
        return *table.key;
    if (given == nullptr && properties.key.empty())
        throw pg::Error(
            ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            fmt::format("the messages do not name the primary key of table {}", source.quoted()))
            .hint(R"(Create the target yourself, or add the table to the property primary_keys, )"
                  R"(which is a JSON object such as {"orders": ["id"], "log": []}.)");
    std::vector<std::string> key = given != nullptr ? *given : properties.key;
    std::ranges::transform(key, key.begin(), pg::to_utf8);
    return key;
}

std::string type_of_mapping(const SyncConfig &config, const MappedColumn &mapped)
{
    Oid type = InvalidOid;
    as_author(config, config.properties.mapping_table,
              [&] { type = type_of(parse_expression(mapped.expression, config.sync.source)); });
    return harmless_type_name(config.sync.source, type == UNKNOWNOID ? TEXTOID : type, -1);
}

std::string add_columns_command(const Target &target, const Event &event,
                                std::span<const size_t> members)
{
    NewColumns columns;
    for (const size_t member : members)
        columns.add(event.table->members[member], event.after[member]);
    return fmt::format("ALTER TABLE {} ADD COLUMN {}", target.name(),
                       client::join(columns.definitions(), ", ADD COLUMN "));
}

} // namespace

void create_table(const SyncConfig &config, const std::string &name, const SourceName &source,
                  const Event &event)
{
    const Properties &properties = config.properties;
    const std::vector<Member> &members = event.table->members;
    NewColumns columns;
    for (size_t i = 0; i < members.size(); i++) {
        const client::Cell &after = member_cell(event.after, i);
        const client::Cell &before = member_cell(event.before, i);
        if (!is_unchanged(after) || !is_unchanged(before))
            columns.add(members[i], after.is_null() && !is_unchanged(before) ? before : after);
    }
    for (const MappedColumn &mapped : properties.mapping)
        columns.add(sql_name_for(pg::to_utf8(mapped.column)), type_of_mapping(config, mapped));
    if (properties.on_delete == OnDelete::Mark)
        columns.add(sql_name_for(pg::to_utf8(properties.deleted_column)),
                    "pg_catalog.bool NOT NULL DEFAULT false");

    std::vector<std::string> key = key_of(config, source, *event.table);
    for (std::string &part : key) {
        part = column_name_for(Member{part});
        if (!columns.has(part))
            throw pg::Error(
                ERRCODE_UNDEFINED_COLUMN,
                fmt::format("the message lacks {}, which is in the primary key of table {}",
                            pg::quoted(part), source.quoted()))
                .hint("Name its key in the property primary_keys, or create the target yourself.");
        part = pg::sql_identifier(part);
    }

    const std::string definitions = client::join(columns.definitions());
    pg::query(key.empty()
                  ? fmt::format("CREATE TABLE {0} ({1}); ALTER TABLE {0} REPLICA IDENTITY FULL",
                                name, definitions)
                  : fmt::format("CREATE TABLE {} ({}, PRIMARY KEY ({}))", name, definitions,
                                client::join(key)));
}

void report_new_members(const TablePlan &plan, const Event &event, std::span<const size_t> members)
{
    Assert(plan.properties.on_new_field() != NewFields::Add);
    const std::string &table = plan.target.name();
    for (const size_t &member : members) {
        const std::string command = add_columns_command(plan.target, event, {&member, 1});
        const std::string name = pg::quoted(pg::from_utf8(event.table->members[member].name));
        if (plan.properties.on_new_field() == NewFields::Stop)
            throw pg::Error(
                ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                fmt::format("the message has a new member {}, which {} lacks", name, table))
                .detail(R"(The property new_fields is "stop".)")
                .hint(fmt::format("To copy it, add its column as the table's owner: {}\n"
                                  "To leave out the values of this and every later new member: {}",
                                  command, plan.set_command("new_fields", "ignore")));
        warn(plan.config.sync.id, fmt::format("new member {} of {}", name, table),
             pg::Error(ERRCODE_WARNING,
                       fmt::format("the sync has run without copying member {}, which {} lacks",
                                   name, table))
                 .hint(fmt::format("To copy it from now on, as the table's owner: {}\n"
                                   "The values that were passed over must be loaded separately.",
                                   command)));
    }
}

void add_columns(const TablePlan &plan, const Event &event, std::span<const size_t> members)
{
    const Sync &sync = plan.config.sync;
    const std::string command = add_columns_command(plan.target, event, members);
    const Oid owners[] = {sync.target, plan.target.relid()};
    try {
        pg::with_brief_lock_waits([&] {
            pg::as_role(role_for(sync, plan.properties, owners), [&] { pg::query(command); });
        });
    } catch (pg::Error &error) {
        // Checking the deferred constraints now could fail a stream that needs them deferred.
        if (error.sqlstate() == ERRCODE_OBJECT_IN_USE)
            error
                .detail(
                    "The calling transaction still uses the table, or has deferred checks of it.")
                .hint(fmt::format("Call the sync outside a transaction block. Or roll back, and "
                                  "add the column first, as the table's owner: {}",
                                  command));
        if (error.sqlstate() == ERRCODE_INSUFFICIENT_PRIVILEGE)
            error.hint(
                fmt::format("With new_fields = 'add', the sync's owner must own the target. Or, as "
                            "the table's owner: {}",
                            command));
        error.prefix("could not add a column for a new member");
        throw;
    }
}

} // namespace datahub::sync
