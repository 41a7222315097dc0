#include "datahub_fdw/client/typed_text.hpp"

#include <algorithm>

#include "datahub_fdw/client/text.hpp"

namespace datahub::client {

namespace {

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
