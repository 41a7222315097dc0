#include <algorithm>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/sync/convert/binary_values.hpp"

extern "C" {
#include "miscadmin.h"
#include "utils/builtins.h"
}

namespace datahub::sync {
namespace {

std::span<char> new_text(size_t size)
{
    return {static_cast<char *>(palloc(size + 1)), size};
}

std::string_view decode_latin1(std::string_view text)
{
    const std::span<char> bytes = new_text(text.size());
    size_t size = 0;
    for (size_t i = 0; i < text.size(); i++) {
        const auto first = static_cast<unsigned char>(text[i]);
        if (first < 0x80)
            bytes[size++] = text[i];
        else if ((first & 0xFE) == 0xC2 && i + 1 < text.size() && (text[i + 1] & 0xC0) == 0x80)
            bytes[size++] = static_cast<char>(first << 6 | (text[++i] & 0x3F));
        else
            ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
                    errmsg("a binary value has a character beyond U+00FF at offset %zu", i));
    }
    return {bytes.data(), size};
}

// Divides a big-endian number in place, and returns the remainder.
uint64 divide(std::span<char> number, uint64 divisor)
{
    uint64 remainder = 0;
    for (char &byte : number) {
        remainder = remainder << 8 | static_cast<unsigned char>(byte);
        byte = static_cast<char>(remainder / divisor);
        remainder %= divisor;
    }
    return remainder;
}

void negate(std::span<char> number)
{
    bool carry = true;
    for (auto byte = number.rbegin(); byte != number.rend(); ++byte) {
        *byte = static_cast<char>(~*byte + carry);
        carry = carry && *byte == 0;
    }
}

} // namespace

std::string_view decode_base64(std::string_view text)
{
    const auto bytes = client::decode_base64_in_place({convert::c_string(text), text.size()});
    if (text.find('\0') != std::string_view::npos || !bytes)
        ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
                errmsg("the value is not valid base64"));
    return *bytes;
}

std::string_view decode_bytes(std::string_view text, MemberType::Binary binary,
                              const MemberOptions &options)
{
    switch (options.values.options.binary_encoding.value_or(
        binary == MemberType::Binary::Latin1 ? BinaryEncoding::Latin1 : BinaryEncoding::Base64)) {
    case BinaryEncoding::Raw:
        return text;
    case BinaryEncoding::Latin1:
        return decode_latin1(text);
    case BinaryEncoding::Hex: {
        char *bytes = new_text(text.size()).data();
        return {bytes, hex_decode(text.data(), text.size(), bytes)};
    }
    default:
        return decode_base64(text);
    }
}

std::string_view hex_digits(std::string_view bytes, std::string_view prefix)
{
    const std::span<char> text = new_text(prefix.size() + 2 * bytes.size());
    hex_encode(bytes.data(), bytes.size(), std::ranges::copy(prefix, text.data()).out);
    return {text.data(), text.size()};
}

std::string_view decimal_digits(std::string_view bytes, int32 scale)
{
    // The time that it takes grows with the square of the length. This is about 39,000 digits.
    constexpr int32 limit = 16'383;
    if (bytes.empty() || bytes.size() > limit || scale > limit || scale < -limit)
        ereport(
            ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
            errmsg("a decimal of %zu bytes with scale %d is out of range", bytes.size(), scale));
    std::span<char> number = new_text(bytes.size());
    std::ranges::copy(bytes, number.begin());
    const bool negative = (bytes.front() & 0x80) != 0;
    if (negative)
        negate(number);

    // The digits are written from the last to the first, over zeros.
    constexpr int step = 16;
    const std::span<char> text = new_text(3 * bytes.size() + std::abs(scale) + step + 3);
    std::ranges::fill(text, '0');
    char *const end = text.data() + text.size();
    for (char *last = end - std::max(-scale, 0); !number.empty(); last -= step) {
        CHECK_FOR_INTERRUPTS();
        char *digit = last;
        for (uint64 rest = divide(number, 10'000'000'000'000'000); rest != 0; rest /= 10)
            *--digit = static_cast<char>('0' + rest % 10);
        while (!number.empty() && number.front() == 0)
            number = number.subspan(1);
    }

    char *const point = end - std::max(scale, 0);
    char *first = std::find_if(text.data(), point - 1, [](char digit) { return digit != '0'; });
    if (scale > 0) {
        *std::copy(first, point, first - 1) = '.';
        --first;
    }
    if (negative)
        *--first = '-';
    return {first, end};
}

std::string_view bit_string(std::string_view bytes, size_t length)
{
    const std::span<char> text = new_text(length);
    for (size_t bit = 0; bit < length; bit++) {
        const bool is_set =
            bit / 8 < bytes.size() && (bytes[bytes.size() - 1 - bit / 8] >> bit % 8 & 1) != 0;
        text[length - 1 - bit] = is_set ? '1' : '0';
    }
    return {text.data(), length};
}

std::string_view with_srid(std::string_view wkb, uint32 srid)
{
    // WKB begins with a byte that is 1 for little-endian, and four bytes for the kind of shape.
    constexpr size_t header = 5;
    constexpr char has_srid = 0x20;
    if (wkb.size() < header || (wkb.front() & ~1) != 0)
        ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
                errmsg("the geometry is not valid WKB"));
    const bool little_endian = wkb.front() == 1;
    const size_t flags = little_endian ? 4 : 1;
    if (srid == 0 || (wkb[flags] & has_srid) != 0)
        return wkb;

    const std::span<char> extended = new_text(wkb.size() + sizeof srid);
    std::ranges::copy(wkb.substr(0, header), extended.begin());
    extended[flags] |= has_srid;
    for (size_t i = 0; i < sizeof srid; i++)
        extended[header + i] = static_cast<char>(srid >> 8 * (little_endian ? i : 3 - i));
    std::ranges::copy(wkb.substr(header), extended.data() + header + sizeof srid);
    return {extended.data(), extended.size()};
}

} // namespace datahub::sync
