#include "datahub_fdw/sync/catalog/start_at.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"

extern "C" {
#include "utils/builtins.h"
#include "utils/timestamp.h"
}

namespace datahub::sync {
namespace {

// To PostgreSQL, UTC+8 is west of Greenwich and CST is in America. Records would be skipped.
void refuse_misleading_zone(const std::string &text)
{
    std::string squeezed = client::to_lower(text);
    std::erase(squeezed, ' ');
    for (const char *zone : {"utc+", "utc-", "gmt+", "gmt-", "cst"})
        if (squeezed.find(zone) != std::string::npos)
            throw pg::Error(ERRCODE_INVALID_DATETIME_FORMAT,
                            "the time zone in " + pg::quoted(text) + " is ambiguous")
                .detail("PostgreSQL would take UTC+8 as west of Greenwich, and CST as American.");
}

TimestampTz parse_time(std::string text)
{
    // PostgreSQL reads 20240131235959 only with a space after the date.
    constexpr size_t date_digits = 8;
    if (text.size() == 14 && text.find_first_not_of("0123456789") == std::string::npos)
        text.insert(date_digits, " ");

    TimestampTz time = 0;
    pg::with_settings({{"datestyle", "ISO, YMD"}}, [&] {
        time = DatumGetTimestampTz(pg::call([&] {
            return DirectFunctionCall3(timestamptz_in, CStringGetDatum(text.c_str()),
                                       ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
        }));
    });
    return time;
}

} // namespace

StartAt parse_start_at(const std::string &text)
{
    const std::string word = pg::keyword(text);
    if (word == "oldest" || word == "latest" || word == "now")
        return {word == "oldest" ? StartAt::Kind::Oldest : StartAt::Kind::Latest};
    try {
        refuse_misleading_zone(text);
        return start_at_time(parse_time(std::string(client::trim(text))));
    } catch (pg::Error &error) {
        error.hint("Give 'oldest', 'latest', or a time such as '2024-01-31 23:59:59+08'.");
        throw;
    }
}

StartAt start_at_time(TimestampTz time)
{
    if (TIMESTAMP_NOT_FINITE(time))
        return {TIMESTAMP_IS_NOBEGIN(time) ? StartAt::Kind::Oldest : StartAt::Kind::Latest};
    // Rounded up: a record of the millisecond that has begun lies before the time.
    const int64 since_2000 = time / 1000 + (time % 1000 > 0 ? 1 : 0);
    return {StartAt::Kind::Time,
            since_2000 + (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * milliseconds_per_day};
}

} // namespace datahub::sync
