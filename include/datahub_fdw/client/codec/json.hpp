// Small JSON documents. Pages of records have a faster path of their own.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace datahub::client {

// Accessors throw BadReply, naming the key, for a value of the wrong type.
struct Json {
    enum class Kind { Null, Scalar, List, Object };

    Kind kind = Kind::Null;
    std::string key;  // within an object
    std::string text; // of a string, number or boolean: servers differ in what they quote
    std::vector<Json> items;

    bool is_null() const { return kind == Kind::Null; }
    bool is_true() const;

    // Null if absent.
    const Json &operator[](std::string_view name) const;
    const Json &required(std::string_view name) const;

    const std::string &string() const;
    int64_t integer(int64_t min, int64_t max) const;
    std::optional<int64_t> optional_integer(int64_t min, int64_t max) const;
    std::span<const Json> list() const; // empty if Null
};

// Throws BadReply, or LimitExceeded.
Json parse_json_object(std::string_view text);

// Appends a JSON string. Bytes that are not ASCII pass through.
void append_json_string(std::string &output, std::string_view text);

// Builds the text of an object.
class JsonObject {
public:
    JsonObject &add(std::string_view key, std::string_view value);
    JsonObject &add(std::string_view key, int64_t value);
    JsonObject &add_json(std::string_view key, std::string_view json);
    std::string text() const { return text_ + '}'; }

private:
    void add_key(std::string_view key);

    std::string text_ = "{";
};

} // namespace datahub::client
