// Builds numeric values without numeric_in, which allocates four times for each.
//
// The layout is private to numeric.c, but it is the format on disk and so cannot change.
#include <algorithm>
#include <array>
#include <optional>

#include "datahub_fdw/convert/conversion.hpp"
#include "datahub_fdw/convert/digits.hpp"
#include "datahub_fdw/pg/compat.hpp"

namespace datahub::convert {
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

} // namespace

Datum numeric_from_decimal(std::string_view text, int32 typmod)
{
    static constexpr std::array<int16, group_digits> padding = {1, 1000, 100, 10};

    const std::optional<Decimal> decimal = split_decimal(text);
    if (!decimal || decimal->whole.size() > max_digits)
        return 0;
    const int whole = static_cast<int>(decimal->whole.size());
    const int given = static_cast<int>(decimal->fraction.size());

    // A negative scale reads as a large one here, and is left to numeric_in.
    const bool limited = typmod >= VARHDRSZ;
    const int scale = limited ? (typmod - VARHDRSZ) & 0xffff : given;
    const int kept = std::min(given, scale);
    const bool round_up = given > scale && decimal->fraction[scale] >= '5';
    if (scale > max_digits || (limited && whole + round_up + scale > (typmod - VARHDRSZ) >> 16))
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

} // namespace datahub::convert
