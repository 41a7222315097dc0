#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

namespace datahub::client {
namespace {

constexpr std::string_view white_space = " \t\r\n\v\f";

char lower(char c)
{
    return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

char upper(char c)
{
    return c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
}

struct Variant {
    std::string_view utf8;
    char ascii;
};

// Those outside the block of full-width forms. The last two spaces have no width.
constexpr Variant variants[] = {{"\u3000", ' '}, {"\u00a0", ' '}, {"\u202f", ' '}, {"\u200b", ' '},
                                {"\ufeff", ' '}, {"\u3002", '.'}, {"\u2212", '-'}};

// The variant that the text begins with, or else its first byte.
Variant first_character(std::string_view text)
{
    const auto byte = [&](size_t at) { return static_cast<unsigned char>(text[at]); };
    if (byte(0) < 0x80)
        return {text.substr(0, 1), text[0]};
    // U+FF01 to U+FF5E are in the order of ASCII.
    if (text.size() >= 3 && byte(0) == 0xef && byte(1) >> 6 == 2 && byte(2) >> 6 == 2) {
        const int code = 0xf000 | (byte(1) & 0x3f) << 6 | (byte(2) & 0x3f);
        if (code >= 0xff01 && code <= 0xff5e)
            return {text.substr(0, 3), static_cast<char>(code - 0xff01 + '!')};
    }
    for (const Variant &variant : variants)
        if (text.starts_with(variant.utf8))
            return variant;
    return {text.substr(0, 1), text[0]};
}

} // namespace

std::string_view trim(std::string_view text)
{
    const size_t first = text.find_first_not_of(white_space);
    if (first == std::string_view::npos)
        return text.substr(0, 0);
    return text.substr(first, text.find_last_not_of(white_space) - first + 1);
}

std::string to_lower(std::string_view text)
{
    std::string result(text);
    std::transform(result.begin(), result.end(), result.begin(), lower);
    return result;
}

std::string to_upper(std::string_view text)
{
    std::string result(text);
    std::transform(result.begin(), result.end(), result.begin(), upper);
    return result;
}

bool equal_ignoring_case(std::string_view a, std::string_view b)
{
    return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                      [](char x, char y) { return lower(x) == lower(y); });
}

bool contains_ignoring_case(std::string_view text, std::string_view part)
{
    return to_lower(text).find(to_lower(part)) != std::string::npos;
}

std::string join(const std::vector<std::string> &items, std::string_view separator)
{
    return fmt::to_string(fmt::join(items, separator));
}

std::string_view utf8_prefix(std::string_view text, size_t max_length)
{
    size_t size = std::min(text.size(), max_length);
    while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80)
        --size;
    return text.substr(0, size);
}

std::string excerpt(std::string_view text, size_t max_length)
{
    std::string result(utf8_prefix(text, max_length));
    for (char &c : result) {
        if (static_cast<unsigned char>(c) < ' ' || c == '\x7F')
            c = white_space.find(c) == std::string_view::npos ? '?' : ' ';
    }
    return text.size() > max_length ? result + "..." : result;
}

std::string in_quotes(std::string_view text)
{
    return '"' + excerpt(text, 2 * limits::name_length) + '"';
}

std::string encode_base64(std::string_view bytes)
{
    std::string text((bytes.size() + 2) / 3 * 4, '\0');
    EVP_EncodeBlock(reinterpret_cast<unsigned char *>(text.data()),
                    reinterpret_cast<const unsigned char *>(bytes.data()),
                    static_cast<int>(bytes.size()));
    return text;
}

std::optional<std::string_view> decode_base64_in_place(std::span<char> text)
{
    const std::string_view view(text.data(), text.size());
    if (view.empty())
        return view;
    // OpenSSL takes padding anywhere, and counts it as data.
    const size_t digits = std::min(view.find('='), view.size());
    const size_t padding = view.size() - digits;
    if (view.size() % 4 != 0 || padding > 2 || (padding > 0 && view.back() != '='))
        return std::nullopt;
    auto *bytes = reinterpret_cast<unsigned char *>(text.data());
    const size_t size = view.size() / 4 * 3;
    if (EVP_DecodeBlock(bytes, bytes, static_cast<int>(view.size())) != static_cast<int>(size))
        return std::nullopt;
    return view.substr(0, size - padding);
}

std::string_view make_half_width(std::span<char> text)
{
    size_t size = 0;
    for (std::string_view rest(text.data(), text.size()); !rest.empty();) {
        const Variant first = first_character(rest);
        rest.remove_prefix(first.utf8.size());
        text[size++] = first.ascii;
    }
    return {text.data(), size};
}

std::string half_width(std::string_view text)
{
    std::string result(text);
    result.resize(make_half_width(result).size());
    return result;
}

std::string_view trim_spaces(std::string_view text)
{
    for (size_t before = std::string_view::npos; text.size() != before;) {
        before = text.size();
        text = trim(text);
        for (const Variant &variant : variants) {
            if (variant.ascii == ' ' && text.starts_with(variant.utf8))
                text.remove_prefix(variant.utf8.size());
            if (variant.ascii == ' ' && text.ends_with(variant.utf8))
                text.remove_suffix(variant.utf8.size());
        }
    }
    return text;
}

} // namespace datahub::client
