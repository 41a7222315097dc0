// IMPORT FOREIGN SCHEMA.
//
// PostgreSQL accepts only CREATE FOREIGN TABLE from a wrapper. To carry comments too, this runs the
// commands itself, as the same user, and hands none back.
#include <deque>
#include <set>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/fdw/handler.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/list.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/source/imported_fields.hpp"
#include "datahub_fdw/source/options.hpp"
#include "datahub_fdw/source/source.hpp"

extern "C" {
#include "catalog/namespace.h"
#include "foreign/foreign.h"
#include "utils/lsyscache.h"
}

namespace datahub::fdw {
namespace {

constexpr size_t topics_described_at_once = 16;

enum class Existing { Error, Skip };

// Long names can become equal when they are cut.
class DistinctNames {
public:
    std::string take(const std::string &wanted, std::string_view remote_name)
    {
        std::string name = wanted;
        for (int n = 2; !taken_.insert(name).second; ++n)
            name = sql_name_for(remote_name, "_" + std::to_string(n));
        return name;
    }

private:
    std::set<std::string> taken_;
};

struct Import {
    client::TopicRef ref;
    std::string table;
    client::Future<client::Topic> topic{};
};

bool is_wanted(const ImportForeignSchemaStmt &statement, const Import &import)
{
    const auto names_it = [&](const RangeVar *listed) {
        return client::equal_ignoring_case(listed->relname, import.table);
    };
    const bool listed = std::ranges::any_of(pg::items<RangeVar>(statement.table_list), names_it);
    return listed == (statement.list_type == FDW_IMPORT_SCHEMA_LIMIT_TO);
}

std::string comment_on(const std::string &object, const std::string &comment)
{
    if (comment.empty())
        return {};
    return fmt::format("COMMENT ON {} IS {};", object, pg::sql_literal(pg::printable(comment)));
}

std::string table_name(const ImportForeignSchemaStmt &statement, const Import &import)
{
    return pg::sql_identifier(statement.local_schema) + "." + pg::sql_identifier(import.table);
}

bool reads_topic(Oid relation, Oid server, const client::TopicRef &ref)
{
    const ForeignTable *table = pg::call([&] {
        return get_rel_relkind(relation) == RELKIND_FOREIGN_TABLE ? GetForeignTable(relation)
                                                                  : nullptr;
    });
    if (table == nullptr || table->serverid != server)
        return false;
    const Options options{table->options,
                          pg::call([&] { return GetForeignServer(server); })->options};
    // Without the option, the topic is the table's name, which is made from that of `ref`.
    const std::string topic = options.text("topic");
    return client::equal_ignoring_case(options.text("project"), ref.project) &&
           (topic.empty() || client::equal_ignoring_case(topic, ref.topic));
}

// Warns if the name is taken by anything but a foreign table over the same topic.
bool is_skipped(const ImportForeignSchemaStmt &statement, Oid server, const Import &import)
{
    if (Options{statement.options}.keyword<Existing>("existing") != Existing::Skip)
        return false;
    const Oid existing = pg::call([&] {
        return get_relname_relid(import.table.c_str(),
                                 get_namespace_oid(statement.local_schema, false));
    });
    if (existing != InvalidOid && !reads_topic(existing, server, import.ref))
        pg::Error(ERRCODE_WARNING,
                  fmt::format("topic {} is not imported, because {} exists and does not read it",
                              pg::quoted(pg::printable(import.ref.topic)),
                              table_name(statement, import)))
            .hint("Rename that relation, or import into another schema.")
            .report(WARNING);
    return existing != InvalidOid;
}

std::string commands_for(const ImportForeignSchemaStmt &statement, const Import &import,
                         const client::Topic &topic)
{
    const std::string table = table_name(statement, import);
    std::string comments = comment_on(fmt::format("FOREIGN TABLE {}", table), topic.comment);
    std::vector<std::string> columns;
    DistinctNames names;
    for (const client::Field &field : topic.schema->fields) {
        const std::string name = names.take(column_name_for(field), field.name);
        columns.push_back(column_definition(field, name));
        comments +=
            comment_on(fmt::format("COLUMN {}.{}", table, pg::sql_identifier(name)), field.comment);
    }
    const bool metadata = Options{statement.options}.boolean("metadata");
    for (const ReservedColumn &column : reserved_columns())
        if (column.origin == Origin::Data ? topic.blob : metadata)
            columns.push_back(fmt::format("{} pg_catalog.{}", column.name, column.type));

    return fmt::format("CREATE FOREIGN TABLE {} ({}) SERVER {} OPTIONS (project {}, topic {});{}",
                       table, client::join(columns), pg::sql_identifier(statement.server_name),
                       pg::sql_literal(import.ref.project),
                       pg::sql_literal(pg::from_utf8(import.ref.topic)), comments);
}

void create_table(const ImportForeignSchemaStmt &statement, Import &import)
{
    try {
        const client::Topic topic = pg::await(std::move(import.topic));
        pg::execute(commands_for(statement, import, topic));
        store_imported_fields(table_name(statement, import), *topic.schema);
    } catch (const std::exception &) {
        throw pg::current_error().context(
            fmt::format("importing topic {}", pg::quoted(pg::printable(import.ref.topic))));
    }
}

void import_project(const ImportForeignSchemaStmt &statement, Oid server)
{
    validate_options(statement.options, Scope::Import);
    const std::string project = statement.remote_schema;
    const client::Client client = pg::open_client(load_settings(server, GetUserId()));
    std::vector<std::string> topics = pg::await(client.list_topics(project));
    std::ranges::sort(topics);

    DistinctNames names;
    std::deque<Import> pending;
    for (const std::string &topic : topics) {
        Import import{{project, topic}, names.take(sql_name_for(topic), topic)};
        if (!is_wanted(statement, import) || is_skipped(statement, server, import))
            continue;
        import.topic = client.describe(import.ref);
        pending.push_back(std::move(import));
        if (pending.size() == topics_described_at_once) {
            create_table(statement, pending.front());
            pending.pop_front();
        }
    }
    for (Import &import : pending)
        create_table(statement, import);
}

} // namespace

void add_importing(FdwRoutine &routine)
{
    routine.ImportForeignSchema = [](ImportForeignSchemaStmt *statement, Oid server) -> List * {
        pg::entry([&] { import_project(*statement, server); });
        return NIL;
    };
}

} // namespace datahub::fdw
