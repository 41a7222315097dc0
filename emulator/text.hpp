#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace datahub::emulator {

std::string lower(std::string_view text);
std::string upper(std::string_view text);
bool same_name(std::string_view left, std::string_view right);
// Whether the text is `shortest` to `longest` letters, digits and underscores.
bool is_name(std::string_view text, size_t shortest, size_t longest);
bool is_utf8(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const std::vector<std::string_view> &words);
// These return the start of a client's text, made safe to put in a message.
std::string printable(std::string_view text);
std::string quote(std::string_view text);

std::string to_base64(std::string_view bytes);
std::string from_base64(std::string_view text);

// Nothing unless the whole text is one number that fits the type.
template <typename Number, typename... Base>
std::optional<Number> parse_number(std::string_view text, Base... base)
{
    if (text.starts_with('+') && !text.starts_with("+-"))
        text.remove_prefix(1);
    Number number{};
    const char *end = text.data() + text.size();
    const auto result = std::from_chars(text.data(), end, number, base...);
    if (result.ec != std::errc{} || result.ptr != end)
        return std::nullopt;
    return number;
}

// Floating-point numbers get the shortest text that reads back exactly.
template <typename Number>
std::string number_text(Number number)
{
    char text[32];
    return {text, std::to_chars(text, text + sizeof text, number).ptr};
}

} // namespace datahub::emulator
