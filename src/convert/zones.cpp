#include "datahub_fdw/convert/zones.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/convert/reporter.hpp"

extern "C" {
#include "access/xact.h"
#include "pgtime.h"
#include "utils/timestamp.h"
}

namespace datahub::convert {
namespace {

struct OtherMeaning {
    const char *abbreviation;
    const char *zone; // null if Java prints it, but the time zone database does not
};

// Abbreviations that are in use, and that PostgreSQL's list gives to another part of the world.
constexpr OtherMeaning other_meanings[] = {
    {"CST", "Asia/Shanghai"}, {"CDT", "Asia/Shanghai"}, {"CDT", "America/Havana"},
    {"IST", "Asia/Kolkata"},  {"PST", "Asia/Manila"},   {"AST", nullptr},
    {"AMT", nullptr},
};

// Shanghai was on CDT in the summers of 1986 to 1991. That must not claim Chicago's CDT of today,
// so we look only at the seasons around the time, and at those around now.
std::optional<int> offset_in(const pg_tz *zone, const char *abbreviation, Timestamp local_time)
{
    for (const TimestampTz around : {local_time, GetCurrentTransactionStartTimestamp()})
        for (const int days : {0, -1, 1, -91, 91, -182, 182}) {
            const pg_time_t time = timestamptz_to_time_t(around) + pg_time_t{days} * SECS_PER_DAY;
            const pg_tm *local = pg_localtime(&time, zone);
            if (local != nullptr && local->tm_zone != nullptr &&
                pg_strcasecmp(local->tm_zone, abbreviation) == 0)
                return static_cast<int>(local->tm_gmtoff);
        }
    return std::nullopt;
}

} // namespace

bool counts_westward(std::string_view zone)
{
    const std::string name = client::to_lower(zone);
    const bool has_offset = name.find_first_of("123456789") != std::string::npos;
    const bool is_hours = name.find_first_not_of("+-0123456789.") == std::string::npos;
    // Whoever writes these knows the convention, and the first is how PostgreSQL shows hours.
    const bool is_deliberate =
        name.starts_with('<') || name.find(',') != std::string::npos ||
        name.find("etc/gmt") != std::string::npos ||
        std::ranges::any_of(std::array{"est5", "cst6", "mst7", "pst8", "hst10"},
                            [&](const char *american) { return name.starts_with(american); });
    return has_offset && !is_hours && !is_deliberate;
}

std::optional<int> offset_in_current_zone(const char *abbreviation, Timestamp local_time)
{
    return offset_in(session_timezone, abbreviation, local_time);
}

void warn_if_ambiguous(const CellFormat &format, const char *abbreviation, Timestamp local_time)
{
    for (const OtherMeaning &other : other_meanings) {
        if (pg_strcasecmp(other.abbreviation, abbreviation) != 0 || !should_warn(Doubt::TimeZone))
            continue;
        const pg_tz *zone = other.zone != nullptr ? pg_tzset(other.zone) : nullptr;
        if (zone != nullptr && !offset_in(zone, abbreviation, local_time))
            continue;
        return warn(Doubt::TimeZone,
                    psprintf("\"%s\" has several meanings, and is not used in time zone %s, so it "
                             "was read as pg_timezone_abbrevs lists it",
                             other.abbreviation, pg_get_timezone_name(session_timezone)),
                    "",
                    zone != nullptr
                        ? hint_to_set(format, psprintf("If it is the time of %s", other.zone),
                                      "timezone", other.zone)
                        : "Have the source write an offset, such as +03:00.");
    }
}

} // namespace datahub::convert
