// Reads a JSON page in one pass, with no tree and no copy of any value.
#include <array>

#include "datahub_fdw/client/codec/decode.hpp"
#include "datahub_fdw/client/codec/metadata.hpp"
#include "datahub_fdw/client/codec/rapidjson.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

// What the next value is taken to be. Those up to Attributes are also the containers.
enum class Slot {
    Reply,
    Records,
    Record,
    Data,
    Attributes,
    Value,
    Attribute,
    NextCursor,
    RecordCount,
    StartSeq,
    LatestSeq,
    LatestTime,
    Sequence,
    SystemTime,
    Ignored,
};

Slot reply_slot(std::string_view key)
{
    return key == "Records"       ? Slot::Records
           : key == "NextCursor"  ? Slot::NextCursor
           : key == "RecordCount" ? Slot::RecordCount
           : key == "StartSeq"    ? Slot::StartSeq
           : key == "LatestSeq"   ? Slot::LatestSeq
           : key == "LatestTime"  ? Slot::LatestTime
                                  : Slot::Ignored;
}

Slot record_slot(std::string_view key)
{
    return key == "Data"         ? Slot::Data
           : key == "Sequence"   ? Slot::Sequence
           : key == "SystemTime" ? Slot::SystemTime
           : key == "Attributes" ? Slot::Attributes
                                 : Slot::Ignored;
}

[[noreturn]] void fail_shape()
{
    fail_reply("is not a page of this topic's records");
}

int64_t to_integer(std::string_view text)
{
    const auto value = parse_number<int64_t>(text);
    if (!value)
        fail_shape();
    return *value;
}

class PageHandler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, PageHandler> {
public:
    PageHandler(const CellMap &cell_map, ReadReply &reply)
        : reply_(reply), page_(*reply.page), blob_(cell_map.blob),
          max_values_(cell_map.positional_values())
    {
    }

    // Also called for numbers.
    bool String(const char *text, size_t size, bool)
    {
        if (slot_ == Slot::Value)
            add_value(Cell::of_text({text, size}));
        else
            take_text({const_cast<char *>(text), size}); // it is parsed in place
        return true;
    }

    bool Bool(bool value)
    {
        if (slot_ == Slot::Value)
            add_value(Cell::of_text(value ? "true" : "false"));
        else if (slot_ != Slot::Ignored)
            fail_shape();
        return true;
    }

    bool Null()
    {
        if (slot_ == Slot::Value)
            add_value({});
        else if (slot_ == Slot::Record)
            fail_shape();
        return true;
    }

    bool Key(const char *text, size_t size, bool)
    {
        key_ = {text, size};
        const Slot container = open_[depth_ - 1];
        if (container == Slot::Record)
            slot_ = record_slot(key_);
        else if (container == Slot::Reply)
            slot_ = reply_slot(key_);
        return true;
    }

    bool StartObject()
    {
        if (slot_ == Slot::Record)
            begin_record();
        else if (slot_ != Slot::Reply && slot_ != Slot::Attributes && slot_ != Slot::Ignored)
            fail_shape();
        return open(slot_ == Slot::Attributes ? Slot::Attribute : Slot::Ignored);
    }

    bool StartArray()
    {
        if (slot_ == Slot::Data && !blob_) {
            has_data_ = true;
            return open(Slot::Value);
        }
        if (slot_ != Slot::Records && slot_ != Slot::Ignored)
            fail_shape();
        return open(slot_ == Slot::Records ? Slot::Record : Slot::Ignored);
    }

    bool EndObject(size_t) { return close(); }
    bool EndArray(size_t) { return close(); }

private:
    bool open(Slot contents)
    {
        if (depth_ == open_.size())
            fail_limit("levels of nesting", limits::nesting);
        open_[depth_++] = std::exchange(slot_, contents);
        return true;
    }

    bool close()
    {
        slot_ = open_[--depth_];
        if (slot_ == Slot::Record && !has_data_)
            fail_reply("has a record with no Data");
        return true;
    }

    void begin_record()
    {
        cells_ = page_.begin_record();
        record_ = &page_.all().back();
        record_->sequence = record_->system_time = -1;
        values_ = 0;
        has_data_ = false;
        ++reply_.entries;
    }

    void add_value(const Cell &cell)
    {
        if (values_ < page_.width())
            cells_[values_] = cell;
        if (++values_ > max_values_)
            fail_extra_values(max_values_);
    }

    void take_payload(std::span<char> text)
    {
        const auto payload = blob_ ? decode_base64_in_place(text) : std::nullopt;
        if (!payload)
            fail_shape();
        add_value(Cell::of_text(*payload));
        has_data_ = true;
    }

    void take_text(std::span<char> bytes)
    {
        const std::string_view text(bytes.data(), bytes.size());
        switch (slot_) {
        case Slot::Sequence:
            record_->sequence = to_integer(text);
            break;
        case Slot::SystemTime:
            record_->system_time = to_integer(text);
            break;
        case Slot::Attribute:
            page_.add_attribute(key_, text);
            break;
        case Slot::Data:
            take_payload(bytes);
            break;
        case Slot::NextCursor:
            reply_.next_cursor = checked_cursor(text);
            break;
        case Slot::RecordCount:
            reply_.stated_entries = to_integer(text);
            if (page_.count() == 0)
                page_.expect(*reply_.stated_entries);
            break;
        case Slot::StartSeq:
            reply_.start_sequence = to_integer(text);
            break;
        case Slot::LatestSeq:
            reply_.latest_sequence = to_integer(text);
            break;
        case Slot::LatestTime:
            reply_.latest_time = to_integer(text);
            break;
        case Slot::Ignored:
            break;
        default:
            fail_shape();
        }
    }

    ReadReply &reply_;
    PageBuffer &page_;
    const bool blob_;
    const size_t max_values_;

    Slot slot_ = Slot::Reply;
    std::array<Slot, limits::nesting> open_{};
    size_t depth_ = 0;
    std::string_view key_;

    Record *record_ = nullptr;
    Cell *cells_ = nullptr;
    size_t values_ = 0;
    bool has_data_ = false;
};

} // namespace

void decode_json(Bytes body, const CellMap &cell_map, ReadReply &reply)
{
    PageHandler handler(cell_map, reply);
    parse_in_place(body, handler);
    reply.page->keep(std::move(body));
}

} // namespace datahub::client
