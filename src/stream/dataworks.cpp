// The JSON messages of DataWorks, in its own versions and in version 2.0, which OMS writes.
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/stream/messages.hpp"
#include "datahub_fdw/stream/mysql_types.hpp"

namespace datahub::sync {
namespace {

using Kind = JsonValue::Kind;

constexpr auto base64 = BinaryEncoding::Base64;

WireType parse_own_type(std::string_view name)
{
    using enum WireType::Kind;
    // DOUBLE stands for exact decimals too, and DATE for every kind of time.
    constexpr std::pair<std::string_view, WireType::Kind> kinds[] = {
        {"LONG", Integer},    {"DOUBLE", Decimal}, {"STRING", Text},
        {"BOOLEAN", Boolean}, {"BYTES", Bytes},    {"DATE", InstantTicks}};
    for (const auto &[known, kind] : kinds)
        if (client::equal_ignoring_case(name, known))
            return {.kind = kind, .binary = base64, .scale = kind == InstantTicks ? 3 : 0};
    return {.binary = base64};
}

WireType parse_oms_type(std::string_view name)
{
    return parse_sql_type(name, SqlDialect::Oms);
}

// What a version calls the members of a message.
struct Version {
    std::string_view columns, key, schema, table, row;
    WireType (*parse_type)(std::string_view);
};
constexpr Version version_1{"dataColumn", "primaryKey", "schemaName",
                            "tableName",  "dataColumn", parse_own_type};
constexpr Version version_2{"column", "pk", "schema", "table", "data", parse_oms_type};

void describe_table(TableLayout &table, const JsonValue &schema, const Version &version)
{
    const auto parse = [&](const JsonValue &columns) {
        DeclaredTypes types;
        for (const JsonValue &column : columns)
            types[std::string(column.required_string("name"))] =
                version.parse_type(column.string("type"));
        return types;
    };
    table.declare_types(schema.array(version.columns), parse, &version == &version_2);
    table.set_key(schema.array(version.key));
}

class DataWorksDecoder final : public MessageDecoder {
public:
    using MessageDecoder::MessageDecoder;

private:
    void decode_message(const JsonValue &message, const client::Record &,
                        EventBuffer &events) override
    {
        const JsonValue &payload = message.required("payload", Kind::Object);
        const std::string_view op = payload.required_string("op");
        const Version &version =
            message["version"].text().starts_with("2.") ? version_2 : version_1;
        const JsonValue &schema = message.object("schema");
        const JsonValue &source = schema.object("source");
        TableLayout &table = layouts_.find(source.string("dbName"), source.string(version.schema),
                                           source.string(version.table));
        const int64_t time = event_time(payload.object("timestamp")["eventTime"]);
        const auto add = [&](Operation operation, const TableLayout::Rows &rows) {
            describe_table(table, schema, version);
            table.add_event(operation, time, rows, events);
        };
        const auto row = [&](std::string_view image) -> const JsonValue & {
            return payload.required(image, Kind::Object).required(version.row, Kind::Object);
        };

        if (op == "INSERT") {
            add(Operation::Insert, {.after = row("after")});
        } else if (op == "DELETE") {
            add(Operation::Delete, {.before = row("before")});
        } else if (op == "UPDATE_BEFOR" || op == "UPDATE_BEFORE") {
            add(Operation::BeforeImage, {.before = row("before")});
        } else if (op == "UPDATE" || op == "UPDATE_AFTER") {
            const JsonValue &before = payload.object("before").object(version.row);
            add(before.size() > 0 || op == "UPDATE" ? Operation::Update : Operation::AfterImage,
                {before, row("after")});
        } else if (!decode_statement(op, table, time, events)) {
            throw unknown_operation("op", op);
        }
    }
};

} // namespace

bool is_dataworks_message(const JsonValue &message)
{
    return message["payload"]["op"].is_string() &&
           (message["version"] || message["schema"]["dataColumn"].exists());
}

std::unique_ptr<Decoder> make_dataworks_json_decoder(const Format &format,
                                                     const client::Topic &topic,
                                                     const FormatOptions &options)
{
    return std::make_unique<DataWorksDecoder>(format, topic, options, WireType{.binary = base64});
}

} // namespace datahub::sync
