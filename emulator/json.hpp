#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace datahub::emulator {

// A parsed value. Each accessor throws InvalidParameter, naming the key, if the type is wrong.
class Json {
public:
    enum class Kind : uint8_t { null, boolean, number, string, array, object };

    // No text at all is an object with no keys.
    static Json parse(std::string_view text);

    Kind kind() const { return kind_; }
    const std::string &key() const { return key_; }
    const std::string &string() const;
    // The text of a string or a number.
    const std::string &scalar() const;
    bool boolean() const;
    double real() const;
    // DataHub sends some integers in strings, so either will do.
    int64_t integer(int64_t least = 0, int64_t most = std::numeric_limits<int64_t>::max()) const;
    // The position of the value among the words, ignoring case.
    size_t choice(const std::vector<std::string_view> &words) const;
    const std::vector<Json> &items() const;
    const std::vector<Json> &members() const;

    // A member that is null counts as absent.
    const Json *find(std::string_view key) const;
    const Json &at(std::string_view key) const;
    std::string string_or(std::string_view key, std::string_view fallback = "") const;
    bool boolean_or(std::string_view key, bool fallback) const;
    std::optional<int64_t> find_integer(std::string_view key, int64_t least = 0,
                                        int64_t most = std::numeric_limits<int64_t>::max()) const;
    void allow_only(const std::vector<std::string_view> &keys) const;

private:
    struct Builder;

    void expect(Kind kind, const char *what) const;
    [[noreturn]] void refuse(const std::string &expected) const;

    Kind kind_ = Kind::object;
    std::string key_;
    std::string text_;
    std::vector<Json> children_;
};

// Writes one JSON object. Strings go out as they are, valid UTF-8 or not.
class JsonWriter {
public:
    JsonWriter();
    ~JsonWriter();

    JsonWriter &key(std::string_view name);
    JsonWriter &null();
    JsonWriter &object();
    JsonWriter &end_object();
    JsonWriter &array();
    JsonWriter &end_array();
    std::string finish();

    template <typename Value>
    JsonWriter &value(const Value &given)
    {
        if constexpr (std::is_same_v<Value, bool>)
            return boolean(given);
        else if constexpr (std::is_integral_v<Value>)
            return integer(static_cast<int64_t>(given));
        else if constexpr (std::is_floating_point_v<Value>)
            return real(given);
        else
            return string(given);
    }

    template <typename Value>
    JsonWriter &member(std::string_view name, const Value &given)
    {
        return key(name).value(given);
    }

private:
    struct Output;

    JsonWriter &boolean(bool given);
    JsonWriter &integer(int64_t given);
    JsonWriter &real(double given);
    JsonWriter &string(std::string_view given);

    std::unique_ptr<Output> output_;
};

} // namespace datahub::emulator
