#include "datahub_fdw/sync/partitions/period_key.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/list.hpp"
#include "datahub_fdw/pg/text.hpp"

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
