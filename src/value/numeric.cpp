// numeric_in allocates four times for each value.
//
// The layout is private to numeric.c, but it is the format on disk and so cannot change.
#include <array>

#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/value/digits.hpp"
#include "datahub_fdw/value/numeric.hpp"

extern "C" {
#include "miscadmin.h"
}

namespace datahub::value {
namespace {

// A value is a header and groups of four decimal digits. The weight is the power of 10,000 that the
// first group counts.
constexpr int group_base = 10'000;
constexpr int group_digits = 4;
constexpr uint16 header_short = 0x8000;
constexpr uint16 header_negative = 0x2000;
constexpr int header_scale_shift = 7;
constexpr uint16 header_weight_mask = 0x007f; // two's complement

// The largest scale that the short header holds. The same bound before the point keeps the weight
// within its bits.
constexpr int max_digits = 63;
constexpr int max_groups = 1 + 2 * (max_digits / group_digits + 1);
// What fills a group that has so many digits of a fraction.
constexpr std::array<int16, group_digits> padding = {1, 1000, 100, 10};

#ifdef __SIZEOF_INT128__
using Magnitude = unsigned __int128;
#else
using Magnitude = uint64;
#endif

constexpr auto powers_of_ten = [] {
    std::array<Magnitude, sizeof(Magnitude) == 16 ? 39 : 20> powers{1};
    for (size_t i = 1; i < powers.size(); i++)
        powers[i] = powers[i - 1] * 10;
    return powers;
}();

// What a typmod allows. A negative scale reads as a large one here, and is left to numeric_in.
struct Limit {
    Limit(int32 typmod, int given_scale)
        : scale(typmod >= VARHDRSZ ? (typmod - VARHDRSZ) & 0xffff : given_scale),
          whole_digits(typmod >= VARHDRSZ ? ((typmod - VARHDRSZ) >> 16) - scale : INT_MAX / 2)
    {
    }

    int scale;
    int whole_digits;
};

struct Decimal {
    bool negative;
    std::string_view whole; // without leading zeros
    std::string_view fraction;
};

// Takes only [-]digits[.[digits]]
std::optional<Decimal> split_decimal(std::string_view text)
{
    const bool negative = text.starts_with('-');
    const char *const end = text.end();
    const char *first = text.begin() + negative;
    const char *const point = skip_digits(first, end);
    if (point == first || (point != end && (*point != '.' || skip_digits(point + 1, end) != end)))
        return std::nullopt;
    while (first != point && *first == '0')
        ++first;
    return Decimal{negative, {first, point}, {point == end ? end : point + 1, end}};
}

int16 group_of(const char *digits, int count)
{
    int value = 0;
    for (int i = 0; i < count; ++i)
        value = value * 10 + (digits[i] - '0');
    return static_cast<int16>(value);
}

int16 full_group(const char *digits)
{
    return static_cast<int16>(digits[0] * 1000 + digits[1] * 100 + digits[2] * 10 + digits[3] -
                              '0' * 1111);
}

Datum pack(const int16 *first, const int16 *last, int weight, int scale, bool negative)
{
    for (; first != last && *first == 0; ++first)
        --weight;
    while (first != last && last[-1] == 0)
        --last;

    const size_t size = VARHDRSZ + sizeof(uint16) + (last - first) * sizeof(int16);
    void *value = palloc(size);
    SET_VARSIZE(value, size);
    auto *words = reinterpret_cast<uint16 *>(VARDATA(value));
    words[0] = header_short | scale << header_scale_shift;
    if (first != last) // zero has neither sign nor weight
        words[0] |= (negative ? header_negative : 0) | (weight & header_weight_mask);
    for (; first != last; ++first)
        *++words = *first;
    return PointerGetDatum(value);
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

Datum numeric_from_text(std::string_view text, int32 typmod)
{
    const std::optional<Decimal> decimal = split_decimal(text);
    if (!decimal || decimal->whole.size() > max_digits)
        return 0;
    const int whole = static_cast<int>(decimal->whole.size());
    const int given = static_cast<int>(decimal->fraction.size());

    const auto [scale, whole_digits] = Limit(typmod, given);
    const int kept = std::min(given, scale);
    const bool round_up = given > scale && decimal->fraction[scale] >= '5';
    if (scale > max_digits || whole + round_up > whole_digits)
        return 0;

    // The first group holds the digits that fill no whole one, and has room for a carry.
    std::array<int16, max_groups> groups;
    int16 *last = groups.data();
    *last++ = group_of(decimal->whole.data(), whole % group_digits);
    for (int i = whole % group_digits; i < whole; i += group_digits)
        *last++ = full_group(&decimal->whole[i]);
    int done = 0;
    for (; done + group_digits <= kept; done += group_digits)
        *last++ = full_group(&decimal->fraction[done]);
    const int16 last_place = padding[kept - done];
    if (done < kept)
        *last++ = static_cast<int16>(group_of(&decimal->fraction[done], kept - done) * last_place);

    if (round_up) {
        int16 *group = last - 1;
        for (*group = static_cast<int16>(*group + last_place); *group == group_base; ++*--group)
            *group = 0;
    }
    return pack(groups.data(), last, whole / group_digits, scale, decimal->negative);
}

Datum numeric_from_bytes(std::string_view bytes, int32 wire_scale, int32 typmod)
{
    constexpr int most_digits = powers_of_ten.size() - 1;
    const auto [scale, whole_digits] = Limit(typmod, wire_scale);
    if (bytes.empty() || bytes.size() > sizeof(Magnitude) || wire_scale < 0 ||
        wire_scale > most_digits || scale > max_digits || whole_digits < 0)
        return 0;
    const bool negative = (bytes.front() & 0x80) != 0;
    Magnitude rest = negative ? ~Magnitude{0} : 0;
    for (const unsigned char byte : bytes)
        rest = rest << 8 | byte;
    rest = negative ? -rest : rest;

    const int kept = std::min(wire_scale, scale);
    if (const Magnitude dropped = powers_of_ten[wire_scale - kept]; dropped > 1)
        rest = (rest + dropped / 2) / dropped;
    if (whole_digits + kept <= most_digits && rest >= powers_of_ten[whole_digits + kept])
        return 0;

    // The groups are written from the last to the first.
    std::array<int16, max_groups> groups;
    int16 *const last = groups.data() + groups.size();
    int16 *first = last;
    if (const int partial = kept % group_digits; partial != 0) {
        *--first = static_cast<int16>(rest % powers_of_ten[partial] * padding[partial]);
        rest /= powers_of_ten[partial];
    }
    for (; rest != 0; rest /= group_base)
        *--first = static_cast<int16>(rest % group_base);
    const int after_point = (kept + group_digits - 1) / group_digits;
    return pack(first, last, static_cast<int>(last - first) - 1 - after_point, scale, negative);
}

std::string_view decimal_digits(std::string_view bytes, int32 scale)
{
    // The time that it takes grows with the square of the length. This is about 39,000 digits.
    constexpr int32 limit = 16'383;
    if (bytes.empty() || bytes.size() > limit || scale > limit || scale < -limit)
        ereport(
            ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
            errmsg("a decimal of %zu bytes with scale %d is out of range", bytes.size(), scale));
    std::span<char> number(static_cast<char *>(palloc(bytes.size())), bytes.size());
    std::ranges::copy(bytes, number.begin());
    const bool negative = (bytes.front() & 0x80) != 0;
    if (negative)
        negate(number);

    // The digits are written from the last to the first, over zeros.
    constexpr int step = 16;
    const size_t room = 3 * bytes.size() + std::abs(scale) + step + 3;
    const std::span<char> text(static_cast<char *>(palloc(room)), room);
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

} // namespace datahub::value
