#include <charconv>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/list.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/target/periods.hpp"

extern "C" {
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_type.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
}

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

namespace {

using namespace std::chrono;

constexpr days postgres_epoch{POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE};

constexpr Oid list_types[] = {TEXTOID, VARCHAROID, INT4OID, INT8OID, DATEOID};
constexpr Oid range_types[] = {DATEOID, TIMESTAMPOID, TIMESTAMPTZOID};

seconds since_1970(Datum timestamp)
{
    return floor<seconds>(microseconds(DatumGetTimestamp(timestamp))) + postgres_epoch;
}

Datum timestamp_datum(seconds since_1970)
{
    return TimestampGetDatum(microseconds(since_1970 - postgres_epoch).count());
}

// In ISO 8601, which every DateStyle reads in the same way.
std::string time_literal(seconds since_1970, Oid type)
{
    const sys_days day(floor<days>(since_1970));
    const year_month_day date(day);
    const hh_mm_ss time(since_1970 - day.time_since_epoch());
    const int year = static_cast<int>(date.year());
    std::string text =
        fmt::format("{:04}-{:02}-{:02}", year > 0 ? year : 1 - year,
                    static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()));
    if (type != DATEOID)
        text += fmt::format(" {:02}:{:02}:{:02}", time.hours().count(), time.minutes().count(),
                            time.seconds().count());
    return fmt::format("'{}{}{}'", text, type == TIMESTAMPTZOID ? "+00" : "",
                       year > 0 ? "" : " BC");
}

seconds start_as(Oid type, Period period, const Calendar &calendar)
{
    return type == TIMESTAMPTZOID ? calendar.start(period).time_since_epoch()
                                  : calendar.wall_start(period).time_since_epoch();
}

// These two may ereport.

bool is_covered(Datum value, PartitionKey key, PartitionBoundInfo bounds)
{
    bool equal = false;
    if (key->strategy == PARTITION_STRATEGY_LIST)
        return partition_list_bsearch(key->partsupfunc, key->partcollation, bounds, value,
                                      &equal) >= 0 &&
               equal;
    const int below = partition_range_datum_bsearch(key->partsupfunc, key->partcollation, bounds, 1,
                                                    &value, &equal);
    return bounds->indexes[below + 1] >= 0;
}

const PartitionBoundSpec *bound_of(Oid partition)
{
    HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(partition));
    if (!HeapTupleIsValid(tuple))
        return nullptr;
    bool isnull = false;
    const Datum tree = SysCacheGetAttr(RELOID, tuple, Anum_pg_class_relpartbound, &isnull);
    void *bound = isnull ? nullptr : stringToNode(TextDatumGetCString(tree));
    ReleaseSysCache(tuple);
    return static_cast<const PartitionBoundSpec *>(bound);
}

// None for MINVALUE and MAXVALUE.
std::optional<Datum> range_end(const List *datums)
{
    const Node *value = pg::items<PartitionRangeDatum>(datums).front()->value;
    return value != nullptr ? std::optional(reinterpret_cast<const Const *>(value)->constvalue)
                            : std::nullopt;
}

} // namespace

std::optional<PeriodKey> PeriodKey::of(Oid table)
{
    return pg::call([&]() -> std::optional<PeriodKey> {
        if (get_rel_relkind(table) != RELKIND_PARTITIONED_TABLE)
            return std::nullopt;
        Relation relation = table_open(table, AccessShareLock);
        PartitionKey key = RelationGetPartitionKey(relation);
        const PeriodKey found{table, key->partattrs[0], getBaseType(key->parttypid[0]),
                              key->strategy == PARTITION_STRATEGY_LIST,
                              get_default_partition_oid(table)};
        const bool fits = key->partnatts == 1 && found.column != InvalidAttrNumber &&
                          key->strategy != PARTITION_STRATEGY_HASH &&
                          (found.is_list ? std::ranges::count(list_types, found.type)
                                         : std::ranges::count(range_types, found.type)) > 0;
        table_close(relation, NoLock);
        return fits ? std::optional(found) : std::nullopt;
    });
}

bool PeriodKey::is_integer() const
{
    return type == INT4OID || type == INT8OID;
}

std::optional<Period> PeriodKey::period_of(Datum value, const Calendar &calendar) const
{
    switch (type) {
    case INT4OID:
        return calendar.period_of(std::to_string(DatumGetInt32(value)));
    case INT8OID:
        return calendar.period_of(std::to_string(DatumGetInt64(value)));
    case DATEOID:
        return calendar.period_of(local_days(days(DatumGetDateADT(value)) + postgres_epoch));
    case TIMESTAMPOID:
        return calendar.period_of(Calendar::WallTime(since_1970(value)));
    case TIMESTAMPTZOID:
        if (TIMESTAMP_NOT_FINITE(DatumGetTimestampTz(value)))
            return std::nullopt;
        return calendar.period_of(Calendar::Instant(since_1970(value)));
    default:
        return calendar.period_of(pg::datum_string(value));
    }
}

Datum PeriodKey::first_value(Period period, const Calendar &calendar) const
{
    const seconds start = start_as(type, period, calendar);
    if (type == DATEOID)
        return DateADTGetDatum((floor<days>(start) - postgres_epoch).count());
    if (!is_list)
        return timestamp_datum(start);
    const std::string label = calendar.label(period);
    return is_integer() ? Int64GetDatum(std::stoll(label)) : pg::text_datum(label);
}

std::string PeriodKey::bound(Period period, const Calendar &calendar) const
{
    const seconds start = start_as(type, period, calendar);
    const seconds end = start_as(type, period + 1, calendar);
    if (!is_list)
        return fmt::format("FOR VALUES FROM ({}) TO ({})", time_literal(start, type),
                           time_literal(end, type));
    if (type != DATEOID)
        return fmt::format("FOR VALUES IN ('{}')", calendar.label(period));
    std::vector<std::string> dates;
    for (seconds day = start; day < end; day += days(1))
        dates.push_back(time_literal(day, type));
    return fmt::format("FOR VALUES IN ({})", client::join(dates));
}

void PeriodKey::remove_covered(std::vector<Datum> &values) const
{
    pg::call([&] {
        Relation relation = table_open(table, NoLock);
        PartitionKey key = RelationGetPartitionKey(relation);
        PartitionDesc partitions = RelationGetPartitionDesc(relation, true);
        if (partitions->nparts > 0)
            std::erase_if(
                values, [&](Datum value) { return is_covered(value, key, partitions->boundinfo); });
        table_close(relation, NoLock);
    });
}

bool PeriodKey::is_confined(Oid partition, Period period, const Calendar &calendar) const
{
    const PartitionBoundSpec *bound = pg::call([&] { return bound_of(partition); });
    if (bound == nullptr || bound->is_default)
        return false;
    if (is_list)
        return std::ranges::all_of(pg::items<Const>(bound->listdatums), [&](const Const *value) {
            return !value->constisnull && period_of(value->constvalue, calendar) == period;
        });
    const std::optional<Datum> lower = range_end(bound->lowerdatums);
    const std::optional<Datum> upper = range_end(bound->upperdatums);
    return lower && upper && period_of(*lower, calendar) == period &&
           (period_of(*upper, calendar) == period || *upper == first_value(period + 1, calendar));
}

} // namespace datahub::sync
