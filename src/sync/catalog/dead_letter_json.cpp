#include <deque>
#include <stdexcept>

#include "datahub_fdw/client/codec/rapidjson.hpp"

#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/catalog/dead_letter_json.hpp"

namespace datahub::sync {
namespace {

namespace rapidjson = client::rapidjson;

constexpr std::string_view attributes_key = "_attributes";
constexpr std::string_view payload_key = "_data";
// A field's name cannot have a space, so no record has this key.
constexpr std::string_view unreadable_key = "malformed batch";

// `spell` gives the form of each string. RapidJSON copies bytes without judging their encoding.
template <class Spell>
std::string to_json(const client::Topic &topic, const VisibleFields &visible,
                    const client::Record &record, Spell spell)
{
    rapidjson::StringBuffer buffer;
    rapidjson::Writer writer(buffer);
    auto write = [&](std::string_view bytes) {
        const std::string text = spell(bytes);
        writer.String(text.data(), static_cast<rapidjson::SizeType>(text.size()));
    };

    writer.StartObject();
    if (record.unreadable != nullptr) {
        write(unreadable_key);
        write(record.unreadable->reason);
    }
    for (const size_t field : visible.fields) {
        client::CellScratch scratch;
        write(topic.blob ? payload_key : topic.schema->fields[field].name);
        if (record.cell(field).is_null())
            writer.Null();
        else
            write(cell_text(record.cell(field), scratch));
    }
    if (visible.attributes && !record.attributes.empty()) {
        write(attributes_key);
        writer.StartObject();
        for (const client::Attribute &attribute : record.attributes) {
            write(attribute.key);
            write(attribute.value);
        }
        writer.EndObject();
    }
    writer.EndObject();
    return {buffer.GetString(), buffer.GetSize()};
}

// Fills itself in as RapidJSON's handler.
class JsonPage : public client::Page,
                 public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonPage> {
public:
    explicit JsonPage(const client::Topic &topic)
        : cells_(topic.blob ? 1 : topic.schema->fields.size())
    {
        schema = topic.schema;
    }

    bool StartObject() { return ++depth_ <= 2; }
    bool EndObject(rapidjson::SizeType) { return --depth_ >= 0; }
    bool Key(const char *text, rapidjson::SizeType size, bool)
    {
        key_ = keep({text, size});
        return true;
    }
    bool String(const char *text, rapidjson::SizeType size, bool)
    {
        if (depth_ == 2)
            attributes_.push_back({key_, keep({text, size})});
        else if (key_ == unreadable_key)
            unreadable_ = {{text, size}, {}};
        else if (const auto field = schema->find(key_))
            set_cell(*field, {text, size});
        return true;
    }

    void set_cell(size_t field, std::string_view bytes)
    {
        cells_[field] = client::Cell::of_text(keep(bytes));
    }

    void seal(client::Position position, int64 system_time)
    {
        record_ = {position.sequence, system_time, position.batch_index, false, cells_,
                   attributes_};
        record_.unreadable = unreadable_ ? &*unreadable_ : nullptr;
        records_ = {&record_, 1};
    }

private:
    std::string_view keep(std::string_view bytes)
    {
        bytes_ += bytes.size();
        return strings_.emplace_back(bytes);
    }

    int depth_ = 0;
    std::string_view key_;
    std::deque<std::string> strings_;
    std::vector<client::Cell> cells_;
    std::vector<client::Attribute> attributes_;
    std::optional<client::UnreadableBatch> unreadable_;
    client::Record record_;
};

} // namespace

RecordJson write_record_json(const client::Topic &topic, const VisibleFields &visible,
                             const client::Record &record)
{
    RecordJson content;
    if (record.unreadable != nullptr) {
        content.record = to_json(topic, {}, record, pg::printable);
        // The batch's bytes would show every field and the attributes.
        const size_t fields = topic.blob ? 1 : topic.schema->fields.size();
        if (visible.attributes && visible.fields.size() == fields)
            content.raw = record.unreadable->bytes;
        return content;
    }
    content.record = to_json(topic, visible, record, pg::printable);
    if (topic.blob) {
        if (!visible.fields.empty() && !record.cell(0).is_null())
            content.raw = record.cell(0).text();
        return content;
    }
    std::string exact =
        to_json(topic, visible, record, [](auto bytes) { return std::string(bytes); });
    if (exact != pg::to_utf8(content.record))
        content.raw = std::move(exact);
    return content;
}

client::PagePtr read_record_json(const client::Topic &topic, const RecordJson &content, int shard,
                                 client::Position position, int64 system_time)
{
    auto page = std::make_shared<JsonPage>(topic);
    const bool unreadable = content.record.starts_with(fmt::format("{{\"{}\"", unreadable_key));
    const std::string json =
        content.raw && !topic.blob && !unreadable ? *content.raw : pg::to_utf8(content.record);
    rapidjson::StringStream stream(json.c_str());
    if (rapidjson::Reader().Parse<rapidjson::kParseIterativeFlag>(stream, *page).IsError())
        throw pg::Error(ERRCODE_DATA_CORRUPTED, "a dead letter does not fit the topic")
            .hint("If the topic was recreated, purge the dead letters of the old one.");
    if (content.raw && topic.blob)
        page->set_cell(0, *content.raw);
    page->shard = shard;
    page->seal(position, system_time);
    return page;
}

} // namespace datahub::sync
