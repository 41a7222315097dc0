// A count in the wrong unit is off by a factor of 1,000 or more. Too small a unit puts every date
// of this century within weeks of 1 January 1970, and too large a one puts it past the year 9999.
#include "datahub_fdw/value/ticks.hpp"
#include "datahub_fdw/value/digits.hpp"
#include "datahub_fdw/value/reporter.hpp"
#include "datahub_fdw/value/text.hpp"

extern "C" {
#include "common/int.h"
#include "utils/builtins.h"
}

namespace datahub::value {
namespace {

// All in microseconds since 1970.
constexpr int64 near_1970 = 50 * USECS_PER_DAY;
constexpr int64 near_today = near_1970 * 1000; // from 1833 to 2106
// The years 1 to 9999, in any time zone.
constexpr int64 first_usual_time = -719'163 * USECS_PER_DAY;
constexpr int64 last_usual_time = 2'932'898 * USECS_PER_DAY;

struct Unit {
    const char *name;
    int64 microseconds;
};

constexpr Unit units[] = {{"second", 1'000'000}, {"millisecond", 1'000}, {"microsecond", 1}};

// Sources write "no date" as 1970-01-01 00:00 in some zone, or as MySQL's lowest TIMESTAMP.
bool is_placeholder(int64 time)
{
    return std::abs(time) <= USECS_PER_DAY &&
           (time % (15 * USECS_PER_MINUTE) == 0 || time == USECS_PER_SEC);
}

const Unit *likely_unit(int64 ticks)
{
    const Unit *unit = std::ranges::find_if(units, [&](const Unit &each) {
        return ticks > -near_today / each.microseconds && ticks < near_today / each.microseconds;
    });
    return unit != std::end(units) ? unit : nullptr;
}

// The message holds no value, so that datahub.check can show it.
[[gnu::noinline]] void warn_of_unit(const ValueOptions &options, int64 ticks, int32 scale)
{
    const int64 time = ticks * microseconds_per_tick(scale);
    if (is_placeholder(time) || !should_warn(Doubt::TimeUnit))
        return;
    const Unit *used = std::ranges::find(units, microseconds_per_tick(scale), &Unit::microseconds);
    if (likely_unit(ticks) == used || used == std::end(units))
        return;
    warn(Doubt::TimeUnit,
         psprintf("a time falls %s, so timestamp_unit \"%s\" may be wrong",
                  time > -near_1970 && time < near_1970 ? "within weeks of 1970-01-01"
                                                        : "outside the years 1 to 9999",
                  used->name),
         psprintf("The field's value is " INT64_FORMAT ".", ticks), hint_for_unit(options, ticks));
}

[[noreturn]] void refuse_ticks(int64 ticks, const char *hint)
{
    ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
            errmsg("timestamp out of range: \"" INT64_FORMAT "\"", ticks),
            hint != nullptr ? errhint("%s", hint) : 0);
}

bool count_from_2000(int64 ticks, int32 scale, TimestampTz *time)
{
    return !pg_mul_s64_overflow(ticks, microseconds_per_tick(scale), time) &&
           !pg_sub_s64_overflow(*time, epoch_gap_microseconds, time) && IS_VALID_TIMESTAMP(*time);
}

} // namespace

int64 microseconds_of(std::string_view ticks, int32 scale)
{
    const std::optional<int64> whole = parse_integer(ticks);
    if (whole && scale == 9)
        return *whole / 1000 + *whole % 1000 / 500;
    if (int64 result = 0; whole && scale <= 6) {
        if (pg_mul_s64_overflow(*whole, microseconds_per_tick(scale), &result))
            refuse_ticks(*whole, nullptr);
        return result;
    }
    const Datum count =
        parse_with(numeric_in, is_plain_ascii(ticks) ? ticks : printable_text(ticks));
    const Datum factor = parse_with(numeric_in, psprintf("1e%d", 6 - scale));
    const Datum product = DirectFunctionCall2(numeric_mul, count, factor);
    // The cast to bigint would refuse NaN with an error that is not the value's.
    const Datum rounded = DirectFunctionCall2(numeric_round, product, Int32GetDatum(0));
    return DatumGetInt64(
        parse_with(int8in, DatumGetCString(DirectFunctionCall1(numeric_out, rounded))));
}

TimestampTz time_from_ticks(int64 ticks, int32 scale)
{
    TimestampTz time = 0;
    if (!count_from_2000(ticks, scale, &time))
        refuse_ticks(ticks, nullptr);
    return time;
}

TimestampTz time_in_assumed_unit(const ValueOptions &options, int64 ticks, int32 scale)
{
    TimestampTz result = 0;
    if (!count_from_2000(ticks, scale, &result))
        refuse_ticks(ticks, hint_for_unit(options, ticks));
    const int64 time = result + epoch_gap_microseconds;
    if (time > last_usual_time ||
        (time < near_1970 && (time > -near_1970 || time < first_usual_time)))
        warn_of_unit(options, ticks, scale);
    return result;
}

const char *hint_for_unit(const ValueOptions &options, int64 ticks)
{
    const Unit *unit = likely_unit(ticks);
    if (unit == nullptr)
        return "No timestamp_unit fits. Read the field as bigint, and convert it with "
               "to_timestamp().";
    return hint_to_set(options, psprintf("If the field counts %ss", unit->name), "timestamp_unit",
                       unit->name);
}

} // namespace datahub::value
