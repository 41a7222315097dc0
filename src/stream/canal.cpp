// Canal's flat messages, which OMS and Flink CDC also write. One can hold many rows of a table.
#include <fmt/core.h>

#include "datahub_fdw/stream/messages.hpp"
#include "datahub_fdw/stream/mysql_types.hpp"

namespace datahub::sync {
namespace {

using Kind = JsonValue::Kind;

std::optional<Operation> canal_operation(std::string_view type)
{
    if (type == "INSERT" || type == "INIT" || type == "ROW")
        return Operation::Insert;
    if (type == "UPDATE")
        return Operation::Update;
    return type == "DELETE" ? std::optional(Operation::Delete) : std::nullopt;
}

void declare_types(TableLayout &table, const JsonValue &message)
{
    // OMS writes all of Canal's members but the number of the batch.
    const SqlDialect dialect = !message["id"].exists() && message["sqlType"].exists()
                                   ? SqlDialect::Oms
                                   : SqlDialect::Canal;
    const auto parse = [&](const JsonValue &columns) {
        DeclaredTypes types;
        for (const JsonValue &column : columns)
            types[std::string(column.name())] = parse_sql_type(
                column.expect(Kind::String, "a type in \"mysqlType\"").text(), dialect);
        return types;
    };
    table.declare_types(message.object("mysqlType"), parse, static_cast<int>(dialect));
}

const JsonValue &rows_of(const JsonValue &message, Operation operation)
{
    if (!message["data"]) {
        // DTS has written a delete's rows there.
        if (operation == Operation::Delete && message.array("old"))
            return message["old"];
        if (!message.string("sql").empty())
            throw DecodeError("the message has a statement instead of the rows that it changed", {},
                              "Set binlog_format to ROW in MySQL.");
    }
    return message.required("data", Kind::Array);
}

class CanalDecoder final : public MessageDecoder {
public:
    using MessageDecoder::MessageDecoder;

private:
    void decode_message(const JsonValue &message, const client::Record &,
                        EventBuffer &events) override
    {
        const std::string_view type = message.required_string("type");
        TableLayout &table = layouts_.find(message.string("database"), message.string("table"));
        const int64_t time = event_time(message["es"]);
        const std::optional<Operation> operation = canal_operation(type);
        if (!operation) {
            if (!decode_statement(type, table, time, events) && message["isDdl"].text() != "true")
                throw unknown_operation("type", type);
            return;
        }

        const JsonValue &rows = checked_rows(rows_of(message, *operation));
        const JsonValue &old =
            operation == Operation::Update ? message.array("old") : JsonValue::absent;
        if (old.size() != 0 && old.size() != rows.size())
            throw DecodeError(fmt::format(R"(the message has {} rows in "data", but {} in "old")",
                                          rows.size(), old.size()));
        declare_types(table, message);
        table.set_key(message.array("pkNames"));

        auto next_old = old.begin();
        for (const JsonValue &row : rows) {
            row.expect(Kind::Object, "a row of the message");
            if (operation == Operation::Delete) {
                table.add_event(*operation, time, {.before = row}, events);
            } else if (next_old == old.end()) {
                table.add_event(*operation, time, {.after = row}, events);
            } else {
                table.add_event(*operation, time, {*next_old, row, true}, events);
                ++next_old;
            }
        }
    }
};

} // namespace

bool is_canal_message(const JsonValue &message)
{
    return message["type"].is_string() && message["table"].exists() &&
           (message["isDdl"].exists() ||
            (message["data"].is_array() && canal_operation(message["type"].text())));
}

// Only Flink CDC leaves out the types, and it writes bytes in base64.
std::unique_ptr<Decoder> make_canal_decoder(const Format &format, const client::Topic &topic,
                                            const FormatOptions &options)
{
    return std::make_unique<CanalDecoder>(format, topic, options,
                                          WireType{.binary = BinaryEncoding::Base64});
}

} // namespace datahub::sync
