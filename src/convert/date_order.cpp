#include "datahub_fdw/convert/date_order.hpp"
#include "datahub_fdw/convert/reporter.hpp"

extern "C" {
#include "lib/stringinfo.h"
#include "miscadmin.h"
}

namespace datahub::convert {
namespace {

// miscadmin.h has a variable of the same name as the type.
using Order = datahub::DateOrder;
using Number = DateParts::Number;

constexpr int last_day = 31;
// PostgreSQL takes a two-digit year below 70 as 20xx, and Oracle only one below 50.
constexpr int oracle_pivot = 50;
constexpr int postgres_pivot = 70;

struct Date {
    int year, month, day;

    bool is_possible() const { return month >= 1 && month <= 12 && day >= 1 && day <= last_day; }
    bool operator==(const Date &) const = default;
};

struct Reading {
    Order order;
    const char *keyword;
    int year_at, month_at, day_at;

    Date of(const DateParts &parts) const
    {
        const Number year = parts.numbers[year_at];
        const int century = year.digits > 2 ? 0 : (year.value < postgres_pivot ? 2000 : 1900);
        return {century + year.value, parts.numbers[month_at].value, parts.numbers[day_at].value};
    }
};

constexpr Reading readings[] = {
    {Order::Ymd, "ymd", 0, 1, 2}, {Order::Dmy, "dmy", 2, 1, 0}, {Order::Mdy, "mdy", 2, 0, 1}};

// A sync pins it to year first.
Order session_order()
{
    return ::DateOrder == DATEORDER_YMD ? Order::Ymd
                                        : (::DateOrder == DATEORDER_DMY ? Order::Dmy : Order::Mdy);
}

// One line for each order that gives a date.
const char *choices(const CellFormat &format, const DateParts &parts)
{
    StringInfo hint = makeStringInfo();
    for (const Reading &reading : readings)
        if (const Date date = reading.of(parts); date.is_possible()) {
            const char *purpose =
                psprintf("If it means %04d-%02d-%02d", date.year, date.month, date.day);
            const char *line = hint_to_set(format, purpose, "date_order", reading.keyword);
            appendStringInfo(hint, "%s%s", hint->len > 0 ? "\n" : "", line);
        }
    return hint->data;
}

std::optional<Order> zero_date(const CellFormat &format, const char *text)
{
    if (format.options.zero_dates == ZeroDates::Null)
        return std::nullopt;
    const char *hint = hint_to_set(format, "To read such dates as NULL", "zero_dates", "null");
    ereport(ERROR, errcode(ERRCODE_DATETIME_FIELD_OVERFLOW),
            errmsg("date/time field value out of range: \"%s\"", text),
            errdetail("PostgreSQL has no date with a zero month or day."), errhint("%s", hint));
}

std::optional<Order> order_of_numbers(const CellFormat &format, const DateParts &parts,
                                      const char *text)
{
    const bool year_is_first = parts.numbers[0].digits > 2;
    const bool is_settled = year_is_first || format.options.date_order;
    const Order order =
        year_is_first ? Order::Ymd : format.options.date_order.value_or(session_order());
    const Date date = std::ranges::find(readings, order, &Reading::order)->of(parts);
    const bool has_rival =
        !year_is_first && std::ranges::any_of(readings, [&](const Reading &reading) {
            return reading.of(parts).is_possible() && reading.of(parts) != date;
        });

    // 06/10/00 is a zero date only if we know that the year is first.
    if ((date.month == 0 || date.day == 0) && (is_settled || !has_rival))
        return zero_date(format, text);
    if (!date.is_possible() && has_rival) {
        const char *hint = choices(format, parts);
        ereport(ERROR, errcode(ERRCODE_DATETIME_FIELD_OVERFLOW),
                errmsg("date/time field value out of range: \"%s\"", text), errhint("%s", hint));
    }
    if (has_rival && !is_settled && should_warn(Doubt::DateOrder))
        warn(Doubt::DateOrder,
             psprintf("\"%s\" was read as %04d-%02d-%02d, but date_order is not set", text,
                      date.year, date.month, date.day),
             "", choices(format, parts));
    return order;
}

// Oracle's 10-JUN-24 and the 10 Jun 24 of RFC 822 both end with the year.
Order order_with_month_name(const CellFormat &format, const DateParts &parts, const char *text)
{
    const Number first = parts.numbers[0];
    const Number second = parts.numbers[1];
    const bool year_is_first = first.digits > 2 || first.value > last_day ||
                               (format.options.date_order == Order::Ymd &&
                                parts.month_name_at == 1 && second.value <= last_day);
    const Number year = year_is_first ? first : second;
    if (year.digits <= 2 && year.value >= oracle_pivot && year.value < postgres_pivot &&
        should_warn(Doubt::Century))
        warn(Doubt::Century,
             psprintf("the year of \"%s\" was read as 20%d, but to Oracle it is 19%d", text,
                      year.value, year.value),
             "", "Have the source write years with four digits.");
    return year_is_first ? Order::Ymd : Order::Dmy;
}

} // namespace

std::optional<datahub::DateOrder> choose_date_order(const CellFormat &format,
                                                    const DateParts &parts, const char *text)
{
    if (parts.month_name_at && parts.count == 2)
        return order_with_month_name(format, parts, text);
    if (!parts.month_name_at && parts.count == 3)
        return order_of_numbers(format, parts, text);
    return format.options.date_order.value_or(session_order());
}

} // namespace datahub::convert
