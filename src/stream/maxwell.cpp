// Maxwell's messages: one row each, with no types.
#include "datahub_fdw/stream/messages.hpp"

namespace datahub::sync {
namespace {

std::optional<Operation> row_operation(std::string_view type)
{
    if (type == "insert" || type == "bootstrap-insert")
        return Operation::Insert;
    if (type == "update")
        return Operation::Update;
    return type == "delete" ? std::optional(Operation::Delete) : std::nullopt;
}

bool has_no_row(std::string_view type)
{
    return type == "bootstrap-start" || type == "bootstrap-complete" || type == "heartbeat" ||
           type.starts_with("table-") || type.starts_with("database-");
}

// The Kafka key has a member "pk.NAME" for each key column, or "_uuid" if there is none.
void read_key(TableLayout &table, const JsonValue &kafka_key)
{
    constexpr std::string_view prefix = "pk.";
    std::vector<std::string_view> names;
    for (const JsonValue &member : kafka_key)
        if (member.name().starts_with(prefix))
            names.push_back(member.name().substr(prefix.size()));
    if (!names.empty() || kafka_key["_uuid"])
        table.set_key(names);
}

class MaxwellDecoder final : public MessageDecoder {
public:
    using MessageDecoder::MessageDecoder;

private:
    void decode_message(const JsonValue &message, const client::Record &record,
                        EventBuffer &events) override
    {
        const std::string_view type = message.required_string("type");
        const int64_t time = event_time(message["ts"]);
        const std::optional<Operation> operation = row_operation(type);
        if (!operation)
            return decode_other(type, message, time, events);

        TableLayout &table = table_of(message);
        if (const JsonValue &key = message.array("primary_key_columns"))
            table.set_key(key);
        else
            read_key(table, kafka_key(record));
        const JsonValue &row = message.required("data", JsonValue::Kind::Object);
        if (operation == Operation::Insert)
            table.add_event(*operation, time, {.after = row}, events);
        else if (operation == Operation::Delete)
            table.add_event(*operation, time, {.before = row}, events);
        else
            table.add_event(*operation, time, {message.object("old"), row, true}, events);
    }

    void decode_other(std::string_view type, const JsonValue &message, int64_t time,
                      EventBuffer &events)
    {
        if (!has_no_row(type))
            throw unknown_operation("type", type);
        if (type == "table-drop")
            table_of(message).add_event(Operation::Drop, time, {}, events);
        if (type != "table-alter")
            return;
        const JsonValue &old = message.object("old"), &now = message.object("def");
        if (old && now &&
            (old.string("table") != now.string("table") ||
             old.string("database") != now.string("database")))
            table_of(old).add_event(Operation::Rename, time, {}, events);
    }

    TableLayout &table_of(const JsonValue &names)
    {
        return layouts_.find(names.string("database"), names.string("table"));
    }
};

} // namespace

bool is_maxwell_message(const JsonValue &message)
{
    const std::string_view type = message["type"].text();
    return message["database"].is_string() &&
           (has_no_row(type) || (row_operation(type) && message["data"].is_object()));
}

std::unique_ptr<Decoder> make_maxwell_decoder(const Format &format, const client::Topic &topic,
                                              const FormatOptions &options)
{
    return std::make_unique<MaxwellDecoder>(format, topic, options,
                                            WireType{.binary = BinaryEncoding::Base64});
}

} // namespace datahub::sync
