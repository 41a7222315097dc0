// The procedures that change projects, topics and subscriptions, and the functions that list them.
#include "datahub_fdw/client/api/management.hpp"
#include "datahub_fdw/client/subscriptions.hpp"
#include "datahub_fdw/fdw/result_rows.hpp"
#include "datahub_fdw/fdw/unpublished.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/source/access.hpp"
#include "datahub_fdw/source/options.hpp"
#include "datahub_fdw/value/ticks.hpp"

extern "C" {
#include "catalog/pg_type.h"
#include "commands/comment.h"
#include "foreign/foreign.h"
#include "tcop/utility.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
}

using namespace datahub;
using namespace datahub::fdw;

namespace {

std::string text_argument(FunctionCallInfo fcinfo, int index, const char *name)
{
    return pg::datum_string(pg::required_argument(fcinfo, index, name));
}

int integer_argument(FunctionCallInfo fcinfo, int index, const char *name, int least)
{
    const int value = DatumGetInt32(pg::required_argument(fcinfo, index, name));
    if (value < least)
        throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE,
                        fmt::format("{} must be at least {}, not {}", name, least, value));
    return value;
}

void refuse_if_read_only(FunctionCallInfo fcinfo)
{
    pg::call(
        [&] { PreventCommandIfReadOnly(psprintf("%s()", get_func_name(fcinfo->flinfo->fn_oid))); });
}

// Returns the server that the first argument names, if `allowed` accepts the current user.
const ForeignServer &server_argument(FunctionCallInfo fcinfo, bool (*allowed)(Oid, Oid),
                                     AclResult denial)
{
    const std::string name = text_argument(fcinfo, 0, "server");
    const ForeignServer &server =
        *pg::call([&] { return GetForeignServerByName(name.c_str(), false); });
    if (!is_datahub_server(server.serverid))
        throw pg::Error(ERRCODE_WRONG_OBJECT_TYPE,
                        fmt::format("{} is not a datahub_fdw server", pg::quoted(name)));
    pg::call([&] {
        if (!allowed(server.serverid, GetUserId()))
            aclcheck_error(denial, OBJECT_FOREIGN_SERVER, server.servername);
    });
    return server;
}

client::Client client_for(const ForeignServer &server)
{
    return pg::open_client(load_settings(server.serverid, GetUserId()));
}

client::Client owned_server(FunctionCallInfo fcinfo)
{
    refuse_if_read_only(fcinfo);
    return client_for(server_argument(fcinfo, pg::owns_server, ACLCHECK_NOT_OWNER));
}

// The first argument of a procedure that changes a topic.
struct OwnedTopic {
    explicit OwnedTopic(FunctionCallInfo fcinfo)
        : source(load(fcinfo)), client(pg::open_client(source.settings))
    {
    }

    static Source load(FunctionCallInfo fcinfo)
    {
        refuse_if_read_only(fcinfo);
        const Oid table = DatumGetObjectId(pg::required_argument(fcinfo, 0, "source"));
        open_as_owner(table);
        return load_source(table, GetUserId());
    }

    Source source;
    client::Client client;
};

Source readable_source(FunctionCallInfo fcinfo)
{
    const Oid table = DatumGetObjectId(pg::required_argument(fcinfo, 0, "source"));
    open_for_reading(table);
    return load_source(table, GetUserId());
}

std::string comment_of(Oid table, AttrNumber column)
{
    const char *comment = pg::call([&] { return GetComment(table, RelationRelationId, column); });
    return comment != nullptr ? pg::to_utf8(comment) : "";
}

client::Field field_for(const Source &source, const SourceColumn &column)
{
    try {
        client::check_new_name("field", column.field);
    } catch (const client::Error &error) {
        throw pg::Error(error).hint(
            fmt::format("Give column {} the option \"field\", with a name of letters, digits and "
                        "underscores that begins with a letter.",
                        pg::quoted(column.name)));
    }
    return {column.field, field_type_for(column.type), column.not_null,
            comment_of(source.relid, column.attnum)};
}

client::TopicSpec topic_for(const Source &source)
{
    client::TopicSpec spec;
    spec.comment = comment_of(source.relid, 0);
    for (const SourceColumn &column : source.columns) {
        spec.blob |= column.origin == Origin::Data;
        if (column.origin == Origin::Field && !spec.schema.find(column.field))
            spec.schema.fields.push_back(field_for(source, column));
    }
    if (spec.blob != spec.schema.fields.empty())
        throw pg::Error(
            ERRCODE_INVALID_TABLE_DEFINITION,
            fmt::format("foreign table {} has {}", pg::quoted(source.name),
                        spec.blob ? "both _data and columns for fields" : "no column for a field"))
            .hint("A TUPLE topic needs ordinary columns, and a BLOB topic the column _data.");
    return spec;
}

const SourceColumn &field_column(const Source &source, const std::string &name)
{
    const SourceColumn *column = find_column(source, name);
    if (column == nullptr)
        throw pg::Error(ERRCODE_UNDEFINED_COLUMN,
                        fmt::format("column {} of foreign table {} does not exist",
                                    pg::quoted(name), pg::quoted(source.name)))
            .hint(fmt::format("Fill in its type, and add it as the foreign table's owner: ALTER "
                              "FOREIGN TABLE {} ADD COLUMN {} <type>",
                              pg::qualified_name(source.relid), pg::sql_identifier(name)));
    if (column->origin != Origin::Field)
        throw pg::Error(
            ERRCODE_RESERVED_NAME,
            fmt::format("column {} is reserved, and stands for no field", pg::quoted(name)));
    return *column;
}

Datum return_names(FunctionCallInfo fcinfo, std::vector<std::string> names)
{
    ResultRows rows(fcinfo);
    std::ranges::sort(names);
    for (const std::string &name : names)
        rows.add({pg::text_datum(pg::printable(name))});
    return 0;
}

std::optional<Datum> time_datum(std::optional<int64_t> milliseconds)
{
    if (!milliseconds)
        return std::nullopt;
    return pg::call([&] { return TimestampTzGetDatum(value::time_from_ticks(*milliseconds, 3)); });
}

Datum array_datum(const std::vector<int> &numbers)
{
    std::vector<Datum> elements;
    elements.reserve(numbers.size());
    for (const int number : numbers)
        elements.push_back(Int32GetDatum(number));
    return pg::call([&] {
        return PointerGetDatum(construct_array(elements.data(), static_cast<int>(elements.size()),
                                               INT4OID, sizeof(int32), true, TYPALIGN_INT));
    });
}

// The extent is null for a shard that cannot be read just now.
void add_shard_row(ResultRows &rows, const client::Shard &shard, const client::ShardExtent *extent)
{
    const bool has_records = extent != nullptr && extent->oldest_sequence < extent->end_sequence;
    constexpr std::optional<Datum> null;
    rows.add({Int32GetDatum(shard.id), pg::text_datum(pg::printable(shard.state_name)),
              array_datum(shard.parents),
              has_records ? Int64GetDatum(extent->oldest_sequence) : null,
              has_records ? Int64GetDatum(extent->end_sequence - 1) : null,
              has_records ? time_datum(extent->oldest_time) : null,
              has_records ? time_datum(extent->latest_time) : null,
              pg::text_datum(pg::printable(shard.begin_hash_key)),
              pg::text_datum(pg::printable(shard.end_hash_key))});
}

} // namespace

DATAHUB_SQL_FUNCTION(datahub_create_project)
{
    pg::await(owned_server(fcinfo).create_project(text_argument(fcinfo, 1, "project")));
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_drop_project)
{
    pg::await(owned_server(fcinfo).drop_project(text_argument(fcinfo, 1, "project")));
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_create_topic)
{
    const OwnedTopic owned(fcinfo);
    client::TopicSpec spec = topic_for(owned.source);
    spec.shards = integer_argument(fcinfo, 1, "shards", 1);
    spec.lifecycle_days = integer_argument(fcinfo, 2, "lifecycle_days", 1);
    pg::await(owned.client.create_topic(owned.source.topic, spec));
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_drop_topic)
{
    const OwnedTopic owned(fcinfo);
    // The rows would go to a topic that is created under the same name.
    refuse_if_unpublished("drop", owned.source);
    pg::await(owned.client.drop_topic(owned.source.topic));
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_append_field)
{
    const OwnedTopic owned(fcinfo);
    client::Field field = field_for(
        owned.source, field_column(owned.source, text_argument(fcinfo, 1, "column_name")));
    field.not_null = false; // the records that exist have no value for it
    pg::await(owned.client.append_field(owned.source.topic, field));
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_split_shard)
{
    const OwnedTopic owned(fcinfo);
    pg::await(
        owned.client.split_shard(owned.source.topic, integer_argument(fcinfo, 1, "shard", 0)));
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_merge_shards)
{
    const OwnedTopic owned(fcinfo);
    pg::await(owned.client.merge_shards(owned.source.topic, integer_argument(fcinfo, 1, "shard", 0),
                                        integer_argument(fcinfo, 2, "adjacent_shard", 0)));
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_extend_shards)
{
    const OwnedTopic owned(fcinfo);
    pg::await(
        owned.client.extend_shards(owned.source.topic, integer_argument(fcinfo, 1, "total", 1)));
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_projects)
{
    const ForeignServer &server = server_argument(fcinfo, pg::may_use_server, ACLCHECK_NO_PRIV);
    return return_names(fcinfo, pg::await(client_for(server).list_projects()));
}

DATAHUB_SQL_FUNCTION(datahub_topics)
{
    const ForeignServer &server = server_argument(fcinfo, pg::may_use_server, ACLCHECK_NO_PRIV);
    const std::string own = Options{server.options}.text("project");
    const std::string project =
        PG_ARGISNULL(1) && !own.empty() ? own : text_argument(fcinfo, 1, "project");
    return return_names(fcinfo, pg::await(client_for(server).list_topics(project)));
}

DATAHUB_SQL_FUNCTION(datahub_shards)
{
    const Source source = readable_source(fcinfo);
    const client::Client client = pg::open_client(source.settings);

    // A survey would wait for shards that are opening or closing, which are worth showing.
    std::vector<client::Shard> shards = pg::await(client.list_shards(source.topic));
    std::vector<int> readable;
    for (const client::Shard &shard : shards)
        if (shard.state != client::ShardState::Unavailable)
            readable.push_back(shard.id);
    const client::TopicSurvey survey = pg::await(client.survey(source.topic, readable));

    ResultRows rows(fcinfo);
    std::ranges::sort(shards, {}, &client::Shard::id);
    for (const client::Shard &shard : shards) {
        const auto extent = std::ranges::find(survey.shards, shard.id,
                                              [](const auto &each) { return each.shard.id; });
        add_shard_row(rows, shard, extent != survey.shards.end() ? &*extent : nullptr);
    }
    return 0;
}

DATAHUB_SQL_FUNCTION(datahub_create_subscription)
{
    const OwnedTopic owned(fcinfo);
    const std::string comment = pg::to_utf8(pg::optional_text_argument(fcinfo, 1).value_or(""));
    return pg::text_datum(
        pg::printable(pg::await(create_subscription(owned.client, owned.source.topic, comment))));
}

DATAHUB_SQL_FUNCTION(datahub_drop_subscription)
{
    const OwnedTopic owned(fcinfo);
    const std::string id = pg::to_utf8(text_argument(fcinfo, 1, "id"));
    pg::await(drop_subscription(owned.client, owned.source.topic, id));
    PG_RETURN_VOID();
}

DATAHUB_SQL_FUNCTION(datahub_subscriptions)
{
    const Source source = readable_source(fcinfo);
    const std::vector<client::Subscription> subscriptions =
        pg::await(list_subscriptions(pg::open_client(source.settings), source.topic));
    ResultRows rows(fcinfo);
    for (const client::Subscription &each : subscriptions)
        rows.add({pg::text_datum(pg::printable(each.id)),
                  pg::text_datum(pg::printable(each.comment)),
                  pg::text_datum(each.online ? "online" : "offline"),
                  each.create_time ? time_datum(*each.create_time * 1000) : std::nullopt});
    return 0;
}
