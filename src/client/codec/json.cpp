#include "datahub_fdw/client/codec/json.hpp"

#include <fmt/core.h>

#include "datahub_fdw/client/codec/rapidjson.hpp"
#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

class TreeBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, TreeBuilder> {
public:
    Json root;

    bool Null() { return add(Json::Kind::Null); }
    bool Bool(bool value) { return add(Json::Kind::Scalar, value ? "true" : "false"); }
    bool String(const char *text, size_t size, bool)
    {
        return add(Json::Kind::Scalar, {text, size});
    }
    bool Key(const char *text, size_t size, bool)
    {
        key_ = {text, size};
        return true;
    }
    bool StartObject() { return add(Json::Kind::Object); }
    bool StartArray() { return add(Json::Kind::List); }
    bool EndObject(size_t) { return close(); }
    bool EndArray(size_t) { return close(); }

private:
    bool add(Json::Kind kind, std::string_view text = {})
    {
        if (++count_ > limits::metadata_values)
            fail_limit("JSON values", limits::metadata_values);
        Json &value = open_.empty() ? root : open_.back()->items.emplace_back();
        value.kind = kind;
        value.key = std::exchange(key_, {});
        value.text = text;
        if (kind == Json::Kind::Object || kind == Json::Kind::List)
            open_.push_back(&value);
        if (open_.size() > limits::nesting)
            fail_limit("levels of nesting", limits::nesting);
        return true;
    }

    bool close()
    {
        open_.pop_back();
        return true;
    }

    std::vector<Json *> open_;
    std::string_view key_;
    size_t count_ = 0;
};

struct StringOutput {
    using Ch = char;

    std::string &text;

    void Put(char c) { text += c; }
    void Flush() {}
};

[[noreturn]] void fail_value(const Json &value)
{
    fail_reply(
        fmt::format("has an invalid {}", value.key.empty() ? "list item" : excerpt(value.key)));
}

} // namespace

bool Json::is_true() const
{
    return equal_ignoring_case(text, "true");
}

const Json &Json::operator[](std::string_view name) const
{
    static const Json *const absent = new Json; // must outlast static destructors
    for (const Json &item : items) {
        if (item.key == name)
            return item;
    }
    return *absent;
}

const Json &Json::required(std::string_view name) const
{
    const Json &value = (*this)[name];
    if (value.is_null())
        fail_reply(fmt::format("has no {}", name));
    return value;
}

const std::string &Json::string() const
{
    if (kind != Kind::Scalar)
        fail_value(*this);
    return text;
}

int64_t Json::integer(int64_t min, int64_t max) const
{
    const auto value = parse_number<int64_t>(text);
    if (!value || *value < min || *value > max)
        fail_value(*this);
    return *value;
}

std::optional<int64_t> Json::optional_integer(int64_t min, int64_t max) const
{
    return is_null() ? std::nullopt : std::optional(integer(min, max));
}

std::span<const Json> Json::list() const
{
    if (kind != Kind::List && kind != Kind::Null)
        fail_value(*this);
    return items;
}

Json parse_json_object(std::string_view text)
{
    Bytes copy;
    copy.reserve(text.size() + 1);
    copy.append(text);
    TreeBuilder builder;
    parse_in_place(copy, builder);
    if (builder.root.kind != Json::Kind::Object)
        fail_reply("is not a JSON object");
    return std::move(builder.root);
}

void append_json_string(std::string &output, std::string_view text)
{
    StringOutput stream{output};
    rapidjson::Writer<StringOutput>(stream).String(text.empty() ? "" : text.data(),
                                                   static_cast<rapidjson::SizeType>(text.size()));
}

JsonObject &JsonObject::add(std::string_view key, std::string_view value)
{
    add_key(key);
    append_json_string(text_, value);
    return *this;
}

JsonObject &JsonObject::add(std::string_view key, int64_t value)
{
    return add_json(key, std::to_string(value));
}

JsonObject &JsonObject::add_json(std::string_view key, std::string_view json)
{
    add_key(key);
    text_ += json;
    return *this;
}

void JsonObject::add_key(std::string_view key)
{
    if (text_.size() > 1)
        text_ += ',';
    append_json_string(text_, key);
    text_ += ':';
}

} // namespace datahub::client
