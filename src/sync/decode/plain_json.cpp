// A JSON object, or an array of them. Each is a new row of a table with no name.
#include "datahub_fdw/sync/decode/message_decoder.hpp"

namespace datahub::sync {
namespace {

class JsonDecoder final : public MessageDecoder {
public:
    using MessageDecoder::MessageDecoder;

private:
    void decode_message(const JsonValue &message, const client::Record &,
                        EventBuffer &events) override
    {
        TableLayout &table = layouts_.find("", "");
        const auto insert = [&](const JsonValue &row, std::string_view what) {
            table.add_event(Operation::Insert, Event::no_time,
                            {.after = row.expect(JsonValue::Kind::Object, what)}, events);
        };
        if (!message.is_array())
            return insert(message, "the message");
        for (const JsonValue &row : checked_rows(message))
            insert(row, "a row of the message");
    }
};

} // namespace

std::unique_ptr<Decoder> make_json_decoder(const Format &format, const client::Topic &topic,
                                           const FormatOptions &options)
{
    return std::make_unique<JsonDecoder>(format, topic, options, WireType{});
}

} // namespace datahub::sync
