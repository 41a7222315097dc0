// String helpers that ignore the locale, which belongs to the thread that runs PostgreSQL.
#pragma once

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace datahub::client {

std::string_view trim(std::string_view text);
// These fold ASCII letters only, so they give the same result in every encoding.
std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);
bool contains_ignoring_case(std::string_view text, std::string_view part);
std::string join(const std::vector<std::string> &items, std::string_view separator = ", ");

// The whole text as a number that fits T.
template <class T>
std::optional<T> parse_number(std::string_view text)
{
    T value{};
    const char *end = text.data() + text.size();
    const auto result = std::from_chars(text.data(), end, value);
    if (result.ec != std::errc{} || result.ptr != end)
        return std::nullopt;
    return value;
}

// At most so many bytes, without splitting a character.
std::string_view utf8_prefix(std::string_view text, size_t max_length);

// Someone else's text made fit for a message: one short line with no control character.
std::string excerpt(std::string_view text, size_t max_length = 200);
// An excerpt in double quotes, long enough for any name.
std::string in_quotes(std::string_view text);

std::string encode_base64(std::string_view bytes);
// Overwrites the start of `text` with the bytes.
std::optional<std::string_view> decode_base64_in_place(std::span<char> text);

// UTF-8 as a Chinese keyboard types it, or as it is pasted from a web page.

// Replaces full-width letters, digits and punctuation, and every kind of space, with ASCII.
std::string half_width(std::string_view text);
// The same in place. The result is the start of `text`.
std::string_view make_half_width(std::span<char> text);

// Without any kind of space at either end.
std::string_view trim_spaces(std::string_view text);

} // namespace datahub::client
