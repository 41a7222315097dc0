// Debezium's events, as Kafka Connect's JSON converter writes them, with or without their schema.
#include <algorithm>

#include <fmt/format.h>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/stream/messages.hpp"

namespace datahub::sync {
namespace {

using enum WireType::Kind;

struct NamedType {
    std::string_view name;
    WireType::Kind kind;
    int32_t scale = 0;
};

// The names follow "io.debezium." or "org.apache.kafka.connect.".
constexpr NamedType logical_types[] = {
    {"data.Decimal", ScaledDecimal},
    {"data.VariableScaleDecimal", VariableDecimal},
    {"data.Date", Days},
    {"data.Time", IntervalTicks, 3},
    {"data.Timestamp", TimestampTicks, 3},
    {"data.Bits", PackedBits},
    {"data.Json", Json},
    {"data.geometry.Geometry", Geometry},
    {"data.geometry.Geography", Geometry},
    {"data.geometry.Point", Geometry},
    {"time.Date", Days},
    {"time.Time", IntervalTicks, 3},
    {"time.MicroTime", IntervalTicks, 6},
    {"time.NanoTime", IntervalTicks, 9},
    {"time.MicroDuration", IntervalTicks, 6},
    {"time.NanoDuration", IntervalTicks, 9},
    {"time.Interval", Interval},
    {"time.Timestamp", TimestampTicks, 3},
    {"time.MicroTimestamp", TimestampTicks, 6},
    {"time.NanoTimestamp", TimestampTicks, 9},
    {"time.ZonedTimestamp", TimestampTz},
    {"time.IsoDate", IsoDate},
    {"time.IsoTime", IsoTime},
    {"time.IsoTimestamp", IsoTimestamp},
};

// These also serve the logical types that need no decoding, such as Uuid, Enum, Year and ZonedTime.
constexpr NamedType physical_types[] = {
    {"boolean", Boolean}, {"int8", Integer}, {"int16", Integer}, {"int32", Integer},
    {"int64", Integer},   {"float", Real},   {"double", Real},   {"float32", Real},
    {"float64", Real},    {"string", Text},  {"bytes", Bytes},   {"struct", Json},
    {"map", Json},
};

const NamedType *find_type(std::span<const NamedType> types, std::string_view name)
{
    const auto found = std::ranges::find(types, name, &NamedType::name);
    return found != types.end() ? &*found : nullptr;
}

const NamedType *find_logical_type(std::string_view name)
{
    for (const std::string_view prefix : {"io.debezium.", "org.apache.kafka.connect."})
        if (name.starts_with(prefix))
            return find_type(logical_types, name.substr(prefix.size()));
    return nullptr;
}

WireType parse_type(const JsonValue &field)
{
    constexpr int most_dimensions = 6; // of a PostgreSQL array
    WireType type{.kind = Schemaless, .binary = BinaryEncoding::Base64};
    const JsonValue *element = &field;
    for (; element->string("type") == "array"; element = &element->object("items"))
        if (++type.dimensions > most_dimensions)
            return {Json};

    const NamedType *named = find_logical_type(element->string("name"));
    if (named == nullptr)
        named = find_type(physical_types, element->string("type"));
    if (named != nullptr) {
        type.kind = named->kind;
        type.scale = named->scale;
    }
    const auto parameter = [&](std::string_view name) {
        return client::parse_number<int32_t>(element->object("parameters")[name].text());
    };
    if (type.kind == PackedBits)
        type.scale = parameter("length").value_or(INT32_MAX); // which Debezium gives for varbit
    if (type.kind == ScaledDecimal) {
        const std::optional<int32_t> scale = parameter("scale");
        if (!scale)
            throw DecodeError(
                fmt::format("the message declares the decimal {} without a valid scale",
                            client::in_quotes(field["field"].text())));
        type.scale = *scale;
    }
    return type;
}

DeclaredTypes parse_types(const JsonValue &fields)
{
    DeclaredTypes types;
    for (const JsonValue &field : fields)
        types[std::string(field.required_string("field"))] = parse_type(field);
    return types;
}

const JsonValue &fields_of_row(const JsonValue &schema)
{
    for (const JsonValue &part : schema.array("fields"))
        if (const std::string_view name = part["field"].text(); name == "after" || name == "before")
            return part.array("fields");
    return JsonValue::absent;
}

// Debezium spells its mark for an unchanged value in a way that fits each column's type.
bool is_placeholder(const JsonValue &value)
{
    constexpr std::string_view mark = "__debezium_unavailable_value";
    constexpr std::string_view spellings[] = {
        mark,
        "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",                           // in base64
        "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",           // in hex
        "b68a35a7-17ad-35b3-af2a-ae46edb4545a",                               // as a UUID
        R"({"__debezium_unavailable_value":"__debezium_unavailable_value"})", // as an hstore
    };
    if (value.text().size() < mark.size())
        return false;
    if (value.is_string())
        return std::ranges::find(spellings, value.text()) != std::end(spellings);
    if (value.size() == 1) {
        const JsonValue &only = *value.begin();
        return only.is_string() && is_placeholder(only) &&
               (value.is_array() || only.name() == mark);
    }
    if (!value.is_array() || value.size() != mark.size())
        return false;
    auto byte = mark.begin();
    for (const JsonValue &element : value)
        if (client::parse_number<int>(element.text()) != *byte++)
            return false;
    return true;
}

bool has_placeholder(const JsonValue &row)
{
    for (const JsonValue &value : row)
        if (is_placeholder(value))
            return true;
    return false;
}

const JsonValue &without_schema(const JsonValue &message)
{
    return message["payload"].is_object() ? message["payload"] : message;
}

void read_debezium_key(TableLayout &table, const JsonValue &kafka_key)
{
    std::vector<std::string_view> names;
    // The transform that sends many tables to one topic adds a member of its own.
    for (const JsonValue &member :
         kafka_key["schema"].exists() ? without_schema(kafka_key) : kafka_key)
        if (member.name() != "__dbz__physicalTableIdentifier")
            names.push_back(member.name());
    if (!names.empty())
        table.set_key(names);
}

// The connectors for MySQL refuse any other binlog_row_image than FULL. From PostgreSQL, a column
// outside the replica identity comes as NULL, its default, 0 or "", and nothing says which is so.
bool logs_whole_rows(const JsonValue &source)
{
    const std::string_view connector = source["connector"].text();
    return connector == "mysql" || connector == "mariadb";
}

bool is_schema_change(const JsonValue &event)
{
    return event["source"].is_object() && (event["ddl"].exists() || event["tableChanges"].exists());
}

bool is_heartbeat_or_transaction(const JsonValue &event)
{
    const std::string_view status = event["status"].text();
    return (event.size() == 1 && event["ts_ms"]) ||
           ((status == "BEGIN" || status == "END") && event["event_count"].exists());
}

class DebeziumDecoder final : public MessageDecoder {
public:
    using MessageDecoder::MessageDecoder;

private:
    void decode_message(const JsonValue &message, const client::Record &record,
                        EventBuffer &events) override
    {
        const JsonValue &event = without_schema(message);
        if (!event["op"] && is_heartbeat_or_transaction(event))
            return;
        const JsonValue &source = event.object("source");
        TableLayout &table =
            layouts_.find(source.string("db"), source.string("schema"), source.string("table"));
        const int64_t time = event_time(source[source["ts_us"] ? "ts_us" : "ts_ms"]);
        if (!event["op"] && is_schema_change(event)) {
            for (const JsonValue &change : event.array("tableChanges"))
                if (change["type"].text() == "DROP")
                    table.add_event(Operation::Drop, time, {}, events);
                else if (change["previousId"])
                    table.add_event(Operation::Rename, time, {}, events);
            return;
        }

        const auto add = [&](Operation operation, const JsonValue &before, const JsonValue &after) {
            table.declare_types(fields_of_row(message.object("schema")), parse_types);
            read_debezium_key(table, kafka_key(record));
            table.add_event(operation, time, {before, after, false, is_placeholder}, events)
                .before_is_whole = logs_whole_rows(source);
        };
        const auto row = [&](std::string_view image) -> const JsonValue & {
            return event.required(image, JsonValue::Kind::Object);
        };
        const std::string_view op = event.required_string("op");
        if (op == "c" || op == "r") {
            // After a change of key, an insert can lack a large value, and must not get a default.
            const JsonValue &after = row("after");
            add(has_placeholder(after) ? Operation::Update : Operation::Insert, JsonValue::absent,
                after);
        } else if (op == "u") {
            add(Operation::Update, event.object("before"), row("after"));
        } else if (op == "d") {
            add(Operation::Delete, row("before"), JsonValue::absent);
        } else if (op == "t") {
            table.add_event(Operation::Truncate, time, {}, events);
        } else if (op != "m" && op != "HEARTBEAT") {
            throw unknown_operation("op", op);
        }
    }
};

} // namespace

bool is_debezium_message(const JsonValue &message)
{
    const JsonValue &event = without_schema(message);
    if (!event["op"])
        return is_schema_change(event);
    return event["op"].text().size() == 1 &&
           (event["before"].is_object() || event["after"].is_object() ||
            event["source"].is_object());
}

std::unique_ptr<Decoder> make_debezium_decoder(const Format &format, const client::Topic &topic,
                                               const FormatOptions &options)
{
    return std::make_unique<DebeziumDecoder>(
        format, topic, options, WireType{.kind = Schemaless, .binary = BinaryEncoding::Base64});
}

} // namespace datahub::sync
