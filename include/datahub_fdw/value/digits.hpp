// Decimal digits, read eight at a time. Nothing here needs PostgreSQL.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace datahub::value {

// Loads eight bytes in little-endian order.
inline uint64_t eight_bytes(const char *at)
{
    uint64_t word = 0;
    std::memcpy(&word, at, sizeof word);
    return std::endian::native == std::endian::little ? word : __builtin_bswap64(word);
}

// Zero if all are digits. Otherwise its lowest bit is in the first byte that is not.
inline uint64_t non_digits(uint64_t word)
{
    // The sum sets the high bit of a byte above '9', and the difference of one below '0'.
    return ((word + 0x4646464646464646) | (word - 0x3030303030303030)) & 0x8080808080808080;
}

// Joins neighbours into numbers of two digits, then four, then eight.
inline uint32_t value_of_eight_digits(uint64_t word)
{
    word = (word & 0x0f0f0f0f0f0f0f0f) * (10 << 8 | 1) >> 8;
    word = (word & 0x00ff00ff00ff00ff) * (100 << 16 | 1) >> 16;
    return (word & 0x0000ffff0000ffff) * (uint64_t{10'000} << 32 | 1) >> 32;
}

inline bool is_digit(char character)
{
    return static_cast<unsigned char>(character - '0') < 10;
}

// The first character that is not a digit, or `end`.
inline const char *skip_digits(const char *at, const char *end)
{
    for (; end - at >= 8; at += 8)
        if (const uint64_t others = non_digits(eight_bytes(at)); others != 0)
            return at + std::countr_zero(others) / 8;
    while (at != end && is_digit(*at))
        ++at;
    return at;
}

// Takes only [-]digits, within the range of the type.
inline std::optional<int64_t> parse_integer(std::string_view text)
{
    constexpr size_t most_digits = 19; // which cannot overflow 64 bits without a sign
    const bool negative = text.starts_with('-');
    text.remove_prefix(negative);
    if (text.empty() || text.size() > most_digits)
        return std::nullopt;

    uint64_t value = 0;
    for (; text.size() >= 8; text.remove_prefix(8)) {
        const uint64_t word = eight_bytes(text.data());
        if (non_digits(word) != 0)
            return std::nullopt;
        value = value * 100'000'000 + value_of_eight_digits(word);
    }
    for (const char digit : text) {
        if (!is_digit(digit))
            return std::nullopt;
        value = value * 10 + (digit - '0');
    }
    if (value > uint64_t{INT64_MAX} + negative)
        return std::nullopt;
    return static_cast<int64_t>(negative ? -value : value);
}

} // namespace datahub::value
