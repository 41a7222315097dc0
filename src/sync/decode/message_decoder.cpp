#include <algorithm>

#include <fmt/core.h>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/sync/decode/message_decoder.hpp"

namespace datahub::sync {
namespace {

bool is_tombstone(const JsonValue &message)
{
    return !message || (message.size() == 2 && message["schema"].exists() &&
                        message["payload"].kind() == JsonValue::Kind::Null);
}

// A damaged message of a tool still has the member that holds its operation.
bool is_plain_json(const JsonValue &message)
{
    if (message.is_array())
        return message.size() > 0 && (*message.begin()).is_object();
    return message.is_object() && !message["op"].exists() && !message["op_type"].exists() &&
           !message["payload"].exists() && !(message["type"].exists() && message["table"].exists());
}

DecodeError wrong_format(std::string_view mode, std::string_view fitting_mode)
{
    DecodeError error(
        fmt::format(R"(the message is in the format of sync_mode "{}", not "{}")", fitting_mode,
                    mode),
        {},
        fmt::format("If the whole topic is like it, set datahub_sync_mode to '{}'.", fitting_mode));
    error.fitting_mode = fitting_mode;
    return error;
}

} // namespace

MessageDecoder::MessageDecoder(const Format &format, const client::Topic &topic,
                               const FormatOptions &options, WireType undeclared)
    : layouts_(std::move(undeclared)), format_(format), field_(message_field(topic, options)),
      has_key_field_(field_ == 1 && topic.schema->fields.size() == 2)
{
}

void MessageDecoder::decode(const client::Record &record, EventBuffer &events)
{
    const client::Cell &cell = record.cell(field_);
    if (cell.is_null())
        return;
    if (cell.kind != client::CellKind::Text)
        throw DecodeError("the field that should hold the message is not a STRING");
    if (client::trim(cell.text()).empty())
        return;
    const JsonValue &message = parser_.parse(cell.text());
    if (is_tombstone(message))
        return;

    // No tool's message passes for another's, so their shapes are compared only after an error.
    const bool takes_any_object = !format_.has_changes;
    if (takes_any_object) {
        const std::string_view tool = mode_of_tool(message);
        if (!tool.empty())
            throw wrong_format(format_.mode, tool);
        return decode_message(message, record, events);
    }
    try {
        decode_message(message.expect(JsonValue::Kind::Object, "the message"), record, events);
    } catch (DecodeError &error) {
        const std::string_view tool = mode_of_tool(message);
        if (!tool.empty() && tool != format_.mode)
            throw wrong_format(format_.mode, tool);
        if (tool.empty() && is_plain_json(message)) {
            error.fitting_mode = "json";
            error.detail = fmt::format(
                R"(It is not a message of sync_mode "{}". Mode "json" reads plain rows.)",
                format_.mode);
            error.hint = wrong_format(format_.mode, error.fitting_mode).hint;
        }
        throw;
    }
}

const JsonValue &MessageDecoder::kafka_key(const client::Record &record)
{
    std::string_view key;
    if (has_key_field_ && record.cell(0).kind == client::CellKind::Text)
        key = record.cell(0).text();
    for (const client::Attribute &attribute : record.attributes)
        if (attribute.key == "__kafka_key__")
            key = attribute.value;
    try {
        return client::trim(key).starts_with('{') ? key_parser_.parse(key) : JsonValue::absent;
    } catch (const DecodeError &) {
        return JsonValue::absent;
    }
}

std::string_view mode_of_tool(const JsonValue &message)
{
    using Test = bool (*)(const JsonValue &);
    constexpr std::pair<Test, std::string_view> tools[] = {{is_canal_message, "canal"},
                                                           {is_dataworks_message, "dataworks"},
                                                           {is_debezium_message, "debezium"},
                                                           {is_maxwell_message, "maxwell"},
                                                           {is_ogg_message, "ogg"}};
    for (const auto &[fits, mode] : tools)
        if (fits(message))
            return mode;
    return {};
}

std::string_view mode_of_message(std::string_view text)
{
    try {
        JsonParser parser;
        const JsonValue &message = parser.parse(text);
        if (is_tombstone(message))
            return {};
        const std::string_view tool = mode_of_tool(message);
        return tool.empty() && is_plain_json(message) ? "json" : tool;
    } catch (const DecodeError &) {
        return {};
    }
}

int64_t event_time(const JsonValue &ticks)
{
    return event_time(ticks.cell());
}

const JsonValue &checked_rows(const JsonValue &rows)
{
    if (rows.size() > message_limits::rows)
        throw DecodeError(fmt::format("the message has more than {} rows", message_limits::rows));
    return rows;
}

DecodeError unknown_operation(std::string_view member, std::string_view operation)
{
    return DecodeError(fmt::format("unknown operation {} in member \"{}\" of the message",
                                   client::in_quotes(operation), member));
}

bool decode_statement(std::string_view type, TableLayout &table, int64_t time, EventBuffer &events)
{
    constexpr std::pair<std::string_view, Operation> with_event[] = {
        {"TRUNCATE", Operation::Truncate},
        {"ERASE", Operation::Drop},
        {"RENAME", Operation::Rename}};
    constexpr std::string_view without_event[] = {"CREATE",
                                                  "ALTER",
                                                  "QUERY",
                                                  "CINDEX",
                                                  "DINDEX",
                                                  "DDL",
                                                  "GTID",
                                                  "XACOMMIT",
                                                  "XAROLLBACK",
                                                  "TRANSACTION_BEGIN",
                                                  "TRANSACTION_END",
                                                  "HEARTBEAT",
                                                  "MHEARTBEAT",
                                                  "TIDB_WATERMARK"};
    for (const auto &[name, operation] : with_event) {
        if (type == name) {
            table.add_event(operation, time, {}, events);
            return true;
        }
    }
    return std::ranges::find(without_event, type) != std::end(without_event);
}

} // namespace datahub::sync
