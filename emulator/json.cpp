#include "json.hpp"

#include "error.hpp"
#include "text.hpp"

// The default aborts the process.
#define RAPIDJSON_ASSERT(condition)                                                                \
    ((condition) ? void() : datahub::emulator::invalid_parameter("Parse body failed: bad JSON."))
#define RAPIDJSON_NOEXCEPT_ASSERT(condition)

#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>

namespace datahub::emulator {

// RapidJSON's own tree is not used: its header does not compile everywhere, and it has no limits.
struct Json::Builder : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
    static constexpr size_t deepest = 32;
    static constexpr size_t most_values = 20'000'000; // about 2 GB

    Json top;
    std::vector<Json *> open{&top};
    std::string next_key;
    size_t values = 0;

    bool add(Kind kind, std::string_view text = "")
    {
        Json &added = open.back()->children_.emplace_back();
        added.kind_ = kind;
        added.key_ = std::exchange(next_key, {});
        added.text_ = text;
        if (kind == Kind::array || kind == Kind::object)
            open.push_back(&added);
        if (open.size() > deepest || ++values > most_values)
            invalid_parameter("Parse body failed: the JSON is too deep or too large.");
        return true;
    }

    bool close()
    {
        open.pop_back();
        return true;
    }

    // NOLINTBEGIN(readability-identifier-naming): RapidJSON names these
    bool Null() { return add(Kind::null); }
    bool Bool(bool value) { return add(Kind::boolean, value ? "true" : "false"); }
    bool RawNumber(const char *text, size_t size, bool) { return add(Kind::number, {text, size}); }
    bool String(const char *text, size_t size, bool) { return add(Kind::string, {text, size}); }
    bool StartObject() { return add(Kind::object); }
    bool StartArray() { return add(Kind::array); }
    bool EndObject(size_t) { return close(); }
    bool EndArray(size_t) { return close(); }
    bool Key(const char *text, size_t size, bool)
    {
        next_key.assign(text, size);
        return true;
    }
    // NOLINTEND(readability-identifier-naming)
};

Json Json::parse(std::string_view text)
{
    if (text.empty())
        return {};
    Builder builder;
    rapidjson::MemoryStream stream(text.data(), text.size());
    rapidjson::Reader reader;
    const auto result = reader.Parse<rapidjson::kParseNumbersAsStringsFlag>(stream, builder);
    if (result.IsError() || stream.Tell() != text.size())
        invalid_parameter("Parse body failed at offset {}: {}", stream.Tell(),
                          result.IsError() ? GetParseError_En(result.Code()) : "Stray NUL.");
    return std::move(builder.top.children_.front());
}

void Json::refuse(const std::string &expected) const
{
    invalid_parameter("{} must be {}.", key_.empty() ? "A value" : quote(key_), expected);
}

void Json::expect(Kind kind, const char *what) const
{
    if (kind_ != kind)
        refuse(what);
}

const std::string &Json::string() const
{
    expect(Kind::string, "a string");
    return text_;
}

const std::string &Json::scalar() const
{
    return kind_ == Kind::number ? text_ : string();
}

bool Json::boolean() const
{
    expect(Kind::boolean, "true or false");
    return text_ == "true";
}

double Json::real() const
{
    const auto number = parse_number<double>(text_);
    if (kind_ != Kind::number || !number)
        refuse("a number");
    return *number;
}

int64_t Json::integer(int64_t least, int64_t most) const
{
    const auto number = parse_number<int64_t>(text_);
    if (!number || *number < least || *number > most)
        refuse(fmt::format("an integer from {} to {}", least, most));
    return *number;
}

size_t Json::choice(const std::vector<std::string_view> &words) const
{
    for (size_t i = 0; i < words.size(); i++)
        if (same_name(words[i], text_))
            return i;
    refuse(fmt::format("one of {}", join(words)));
}

const std::vector<Json> &Json::items() const
{
    expect(Kind::array, "an array");
    return children_;
}

const std::vector<Json> &Json::members() const
{
    expect(Kind::object, "an object");
    return children_;
}

const Json *Json::find(std::string_view key) const
{
    for (const Json &member : members())
        if (member.key_ == key && member.kind_ != Kind::null)
            return &member;
    return nullptr;
}

const Json &Json::at(std::string_view key) const
{
    const Json *member = find(key);
    if (!member)
        invalid_parameter("{} is missing.", quote(key));
    return *member;
}

std::string Json::string_or(std::string_view key, std::string_view fallback) const
{
    const Json *member = find(key);
    return member ? member->string() : std::string(fallback);
}

bool Json::boolean_or(std::string_view key, bool fallback) const
{
    const Json *member = find(key);
    return member ? member->boolean() : fallback;
}

std::optional<int64_t> Json::find_integer(std::string_view key, int64_t least, int64_t most) const
{
    const Json *member = find(key);
    return member ? std::optional(member->integer(least, most)) : std::nullopt;
}

void Json::allow_only(const std::vector<std::string_view> &keys) const
{
    for (const Json &member : members())
        if (std::ranges::find(keys, member.key_) == keys.end())
            invalid_parameter("Unknown key {}. Known here: {}.", quote(member.key_),
                              keys.empty() ? "none" : join(keys));
}

struct JsonWriter::Output {
    rapidjson::StringBuffer buffer;
    rapidjson::Writer<rapidjson::StringBuffer> writer{buffer};
};

JsonWriter::JsonWriter() : output_(std::make_unique<Output>())
{
    object();
}

JsonWriter::~JsonWriter() = default;

std::string JsonWriter::finish()
{
    end_object();
    return {output_->buffer.GetString(), output_->buffer.GetSize()};
}

JsonWriter &JsonWriter::key(std::string_view name)
{
    return string(name);
}

JsonWriter &JsonWriter::null()
{
    output_->writer.Null();
    return *this;
}

JsonWriter &JsonWriter::object()
{
    output_->writer.StartObject();
    return *this;
}

JsonWriter &JsonWriter::end_object()
{
    output_->writer.EndObject();
    return *this;
}

JsonWriter &JsonWriter::array()
{
    output_->writer.StartArray();
    return *this;
}

JsonWriter &JsonWriter::end_array()
{
    output_->writer.EndArray();
    return *this;
}

JsonWriter &JsonWriter::boolean(bool given)
{
    output_->writer.Bool(given);
    return *this;
}

JsonWriter &JsonWriter::integer(int64_t given)
{
    output_->writer.Int64(given);
    return *this;
}

JsonWriter &JsonWriter::real(double given)
{
    output_->writer.Double(given);
    return *this;
}

JsonWriter &JsonWriter::string(std::string_view given)
{
    output_->writer.String(given.empty() ? "" : given.data(),
                           static_cast<rapidjson::SizeType>(given.size()));
    return *this;
}

} // namespace datahub::emulator
