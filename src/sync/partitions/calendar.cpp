#include <charconv>

#include "datahub_fdw/sync/partitions/calendar.hpp"

namespace datahub::sync {
namespace {

using namespace std::chrono;

constexpr local_days first_day{1y / January / 1};
constexpr local_days end_of_time{10000y / January / 1};

int months_in(TimeUnit unit)
{
    Assert(unit >= TimeUnit::Month);
    return unit == TimeUnit::Year ? 12 : unit == TimeUnit::Quarter ? 3 : 1;
}

// A zone's offset east of Greenwich at some time, and the next change of it.
struct Offsets {
    seconds before;
    Calendar::Instant change;
    seconds after;
};

Offsets offsets_at(Calendar::Instant time, const pg_tz *zone)
{
    const pg_time_t given = time.time_since_epoch().count();
    pg_time_t change = 0;
    long before = 0;
    long after = 0;
    int is_dst = 0;
    const bool changes =
        pg_next_dst_boundary(&given, &before, &is_dst, &change, &after, &is_dst, zone) > 0;
    return {seconds(before),
            changes ? Calendar::Instant(seconds(change)) : Calendar::Instant::max(),
            seconds(after)};
}

// Takes up to `width` digits off the front.
unsigned take_number(std::string_view &text, size_t width)
{
    if (text.starts_with('-'))
        text.remove_prefix(1);
    const std::string_view digits = text.substr(0, width);
    unsigned number = 0;
    std::from_chars(digits.begin(), digits.end(), number);
    text.remove_prefix(digits.size());
    return number;
}

} // namespace

std::optional<Period> Calendar::period_of(WallTime time) const
{
    if (time < first_day || time >= end_of_time)
        return std::nullopt;
    if (unit == TimeUnit::Hour)
        return floor<hours>(time).time_since_epoch().count();
    if (unit == TimeUnit::Day)
        return floor<days>(time).time_since_epoch().count();
    const year_month_day date(floor<days>(time));
    return (date.year() / date.month() - 0y / January).count() / months_in(unit);
}

std::optional<Period> Calendar::period_of(Instant time) const
{
    std::optional<Period> period =
        period_of(WallTime(time.time_since_epoch() + offsets_at(time, zone).before));
    // The clock may have been turned back into a period that is over.
    while (period && start(*period + 1) <= time)
        ++*period;
    return period;
}

std::optional<Period> Calendar::period_of(std::string_view text) const
{
    std::string_view rest = text;
    year_month month = year(static_cast<int>(take_number(rest, 4))) / January;
    if (unit == TimeUnit::Quarter)
        month += months(3 * (int64{take_number(rest, 1)} - 1));
    else if (unit != TimeUnit::Year)
        month += months(int64{take_number(rest, 2)} - 1);
    WallTime time = local_days(month / 1);
    if (unit <= TimeUnit::Day)
        time += days(int64{take_number(rest, 2)} - 1);
    if (unit == TimeUnit::Hour)
        time += hours(take_number(rest, 2));

    // This refuses all that is not in the format, and dates such as 30 February.
    const std::optional<Period> period = period_of(time);
    return period && label(*period) == text ? period : std::nullopt;
}

Period Calendar::current_period() const
{
    return period_of(floor<seconds>(system_clock::now())).value();
}

Calendar::WallTime Calendar::wall_start(Period period) const
{
    if (unit == TimeUnit::Hour)
        return WallTime(hours(period));
    if (unit == TimeUnit::Day)
        return WallTime(days(period));
    return local_days((0y / January + months(period * months_in(unit))) / 1);
}

Calendar::Instant Calendar::start(Period period) const
{
    const Instant if_utc(wall_start(period).time_since_epoch());
    // No offset is as long as a day, and no zone changes its offset twice in two days.
    const Offsets offsets = offsets_at(if_utc - days(1), zone);
    if (if_utc - offsets.before < offsets.change)
        return if_utc - offsets.before;
    return std::max(offsets.change, if_utc - offsets.after);
}

std::string Calendar::label(Period period) const
{
    const WallTime time = wall_start(period);
    const year_month_day date(floor<days>(time));
    const char *separator = has_hyphens ? "-" : "";
    std::string text = fmt::format("{:04}", static_cast<int>(date.year()));
    if (unit == TimeUnit::Quarter)
        text += fmt::format("{}{}", separator, (static_cast<unsigned>(date.month()) + 2) / 3);
    else if (unit != TimeUnit::Year)
        text += fmt::format("{}{:02}", separator, static_cast<unsigned>(date.month()));
    if (unit <= TimeUnit::Day)
        text += fmt::format("{}{:02}", separator, static_cast<unsigned>(date.day()));
    if (unit == TimeUnit::Hour)
        text += fmt::format("{}{:02}", separator, floor<hours>(time - local_days(date)).count());
    return text;
}

} // namespace datahub::sync
