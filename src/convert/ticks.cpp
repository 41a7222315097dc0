// A count in the wrong unit is off by a factor of 1,000 or more. Too small a unit puts every date
// of this century within weeks of 1 January 1970, and too large a one puts it past the year 9999.
#include "datahub_fdw/convert/ticks.hpp"
#include "datahub_fdw/convert/reporter.hpp"

extern "C" {
#include "common/int.h"
#include "datatype/timestamp.h"
}

namespace datahub::convert {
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

const char *hint_for(const CellFormat &format, const Unit *unit)
{
    if (unit == nullptr)
        return "No timestamp_unit fits. Read the field as bigint, and convert it with "
               "to_timestamp().";
    return hint_to_set(format, psprintf("If the field counts %ss", unit->name), "timestamp_unit",
                       unit->name);
}

// The message holds no value, so that datahub.check can show it.
[[gnu::noinline]] void warn_of_unit(const CellFormat &format, int64 ticks, int64 time)
{
    if (format.unit_is_certain || is_placeholder(time) || !should_warn(Doubt::TimeUnit))
        return;
    const Unit *likely = likely_unit(ticks);
    const Unit *used = std::ranges::find(units, format.microseconds_per_tick, &Unit::microseconds);
    if (likely == used || used == std::end(units))
        return;
    warn(Doubt::TimeUnit,
         psprintf("a time falls %s, so timestamp_unit \"%s\" may be wrong",
                  time > -near_1970 && time < near_1970 ? "within weeks of 1970-01-01"
                                                        : "outside the years 1 to 9999",
                  used->name),
         psprintf("The field's value is " INT64_FORMAT ".", ticks), hint_for(format, likely));
}

[[noreturn]] void refuse(const CellFormat &format, int64 ticks)
{
    const char *hint = format.unit_is_certain ? nullptr : hint_for_unit(format, ticks);
    ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
            errmsg("timestamp out of range: \"" INT64_FORMAT "\"", ticks),
            hint != nullptr ? errhint("%s", hint) : 0);
}

} // namespace

const char *hint_for_unit(const CellFormat &format, int64 ticks)
{
    return hint_for(format, likely_unit(ticks));
}

Datum read_ticks(const CellFormat &format, int64 ticks)
{
    constexpr int64 epoch_gap = (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY;
    int64 time = 0;
    TimestampTz result = 0;
    if (pg_mul_s64_overflow(ticks, format.microseconds_per_tick, &time) ||
        pg_sub_s64_overflow(time, epoch_gap, &result) || !IS_VALID_TIMESTAMP(result))
        refuse(format, ticks);
    if (time > last_usual_time ||
        (time < near_1970 && (time > -near_1970 || time < first_usual_time)))
        warn_of_unit(format, ticks, time);
    return Int64GetDatum(result);
}

} // namespace datahub::convert
