// PostgreSQL splits the text into fields, and in the end parses it. In between, we respell the
// fields that it would refuse or misread, and choose the order of the date's numbers:
//
//     Mon Jun 10 12:00:00 CST 2024             mon jun 10 12:00:00 +08:00:00 2024
//     10-JUN-24 01.30.00.000000 PM GMT+08:00   10-jun-24 01:30:00.000000 pm +08:00, day first
//     2024-06-10 12:00:00 +0800 CST m=+0.5     2024-06-10 12:00:00 +0800
#include "datahub_fdw/convert/time_text.hpp"
#include "datahub_fdw/client/typed_text.hpp"
#include "datahub_fdw/convert/cell_text.hpp"
#include "datahub_fdw/convert/date_order.hpp"
#include "datahub_fdw/convert/digits.hpp"
#include "datahub_fdw/convert/reporter.hpp"
#include "datahub_fdw/convert/zones.hpp"

extern "C" {
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
}

namespace datahub::convert {
namespace {

using Order = datahub::DateOrder;

constexpr const char *digit_characters = "0123456789";
constexpr const char *letters = "abcdefghijklmnopqrstuvwxyz";

// In the pattern, 9 stands for any digit.
bool starts_like(std::string_view text, std::string_view pattern)
{
    return text.size() >= pattern.size() &&
           std::equal(pattern.begin(), pattern.end(), text.begin(), [](char wanted, char given) {
               return wanted == '9' ? is_digit(given) : wanted == given;
           });
}

PGFunction input_function(Oid type)
{
    switch (type) {
    case DATEOID:
        return date_in;
    case TIMEOID:
        return time_in;
    case TIMETZOID:
        return timetz_in;
    case TIMESTAMPOID:
        return timestamp_in;
    default:
        Assert(type == TIMESTAMPTZOID);
        return timestamptz_in;
    }
}

// The variable is set directly, as doing it through the settings would cost more than a row.
Datum parse_in_order(Order order, const char *text, Oid type, int32 typmod)
{
    const int session_order = ::DateOrder;
    volatile Datum value = 0;
    PG_TRY();
    {
        ::DateOrder = order == Order::Ymd ? DATEORDER_YMD
                                          : (order == Order::Dmy ? DATEORDER_DMY : DATEORDER_MDY);
        value = DirectFunctionCall3(input_function(type), CStringGetDatum(text),
                                    ObjectIdGetDatum(InvalidOid), Int32GetDatum(typmod));
    }
    PG_FINALLY();
    {
        ::DateOrder = session_order;
    }
    PG_END_TRY();
    return value;
}

// The text with what stands in the way of splitting it removed.
char *plain_text(const CellFormat &format, std::string_view bytes)
{
    const std::span<char> narrow(static_cast<char *>(palloc(bytes.size())), bytes.size());
    std::ranges::copy(bytes, narrow.begin());
    char *plain = c_string(storable_text(format, client::make_half_width(narrow)));

    // Go appends its monotonic clock.
    if (char *clock = strstr(plain, " m="))
        *clock = '\0';
    // Java appends the region to the offset, in brackets.
    if (char *region = strchr(plain, '['); region != nullptr && region != plain &&
                                           (is_digit(region[-1]) || region[-1] == 'Z') &&
                                           std::string_view(region).ends_with(']'))
        if (const char *time = strchr(plain, 'T');
            time != nullptr && time + strcspn(time, "+-Z") < region)
            *region = '\0';
    // GoldenGate puts a colon between the date and the time.
    if (constexpr std::string_view date = "9999-99-99:"; starts_like(plain, date))
        plain[date.size() - 1] = ' ';
    return plain;
}

// The fields of one text. It has no destructor, so an error can pass over it.
class TimeFields {
public:
    TimeFields(const CellFormat &format, const char *text, Oid type)
        : format_(format), text_(text), type_(type)
    {
    }

    std::optional<Datum> parse(int32 typmod);

private:
    bool has_date() const { return type_ != TIMEOID && type_ != TIMETZOID; }
    bool keeps_zone() const { return type_ == TIMESTAMPTZOID || type_ == TIMETZOID; }
    bool date_is_complete() const { return date_.count + date_.month_name_at.has_value() >= 3; }

    void replace(int index, const char *field);
    const char *respelt() const;
    void look_at(int index);
    void look_at_number(int index);
    void look_at_word(int index);
    void look_at_zone_name(int index);
    void add_to_date(const char *field);
    void resolve_abbreviation(int index, Order order);

    const CellFormat &format_;
    const char *const text_;
    const Oid type_;

    char buffer_[MAXDATELEN + MAXDATEFIELDS]{};
    char *fields_[MAXDATEFIELDS]{};
    int kinds_[MAXDATEFIELDS]{};
    int count_ = 0;

    DateParts date_;
    bool is_changed_ = false;
    bool has_time_ = false;
    bool has_offset_ = false;
    std::optional<int> abbreviation_at_;
};

void TimeFields::replace(int index, const char *field)
{
    fields_[index] = pstrdup(field);
    is_changed_ = true;
}

// Errors quote this text, so it stays as it was written if it can.
const char *TimeFields::respelt() const
{
    if (!is_changed_)
        return text_;
    StringInfo joined = makeStringInfo();
    for (const char *field : std::span(fields_, count_))
        if (*field != '\0')
            appendStringInfo(joined, "%s%s", joined->len > 0 ? " " : "", field);
    return joined->data;
}

// What PostgreSQL takes the word for, apart from time zones: MONTH, AMPM, UNKNOWN_FIELD and so on.
int kind_of_word(const char *word)
{
    int value = 0;
    return DecodeSpecial(0, pnstrdup(word, strspn(word, letters)), &value);
}

void TimeFields::add_to_date(const char *field)
{
    while (*field != '\0' && !date_is_complete()) {
        const size_t digits = strspn(field, digit_characters);
        const size_t word = strspn(field, letters);
        if (digits > 0) {
            const auto value = std::min<long>(strtol(field, nullptr, 10), INT_MAX / 2);
            date_.numbers[date_.count++] = {static_cast<int>(value), static_cast<int>(digits)};
        } else if (word > 0 && kind_of_word(field) == MONTH) {
            date_.month_name_at = date_.count;
        }
        field += std::max<size_t>(1, digits + word);
    }
}

void TimeFields::look_at_number(int index)
{
    const char *field = fields_[index];
    const size_t digits = strspn(field, digit_characters);
    if (!has_date() || date_.count > 0 || date_.month_name_at || digits < 6)
        return add_to_date(field);
    if (index > 0 && kind_of_word(fields_[index - 1]) == UNITS)
        return; // as in J2451187

    // A date without separators. PostgreSQL would give all but its last four digits to the year.
    if (digits == 6) {
        replace(index, psprintf("%.2s-%.2s-%s", field, field + 2, field + 4));
    } else if (digits == 8 || digits == 14) {
        replace(index, psprintf("%.4s-%.2s-%.2s %s", field, field + 4, field + 6, field + 8));
    } else if (digits > 8) {
        ereport(ERROR, errcode(ERRCODE_DATETIME_FIELD_OVERFLOW),
                errmsg("date/time field value out of range: \"%s\"", text_),
                errhint("A STRING is not read as a count since 1970. Read it as bigint, and "
                        "convert that with to_timestamp()."));
    }
    add_to_date(fields_[index]);
}

bool is_greenwich(std::string_view word)
{
    return word == "gmt" || word == "utc" || word == "ut";
}

void TimeFields::look_at_word(int index)
{
    const char *word = fields_[index];
    // PostgreSQL refuses a day of the week before a date like 10-Jun-24.
    if (kind_of_word(word) == DOW && index + 1 < count_ && kinds_[index + 1] == DTK_DATE)
        return replace(index, "");
    if (kind_of_word(word) != UNKNOWN_FIELD)
        return add_to_date(word);
    // Go writes +0800 CST, and people write GMT +8. The number is the one to trust.
    const bool offset_follows = index + 1 < count_ && kinds_[index + 1] == DTK_TZ;
    const bool follows_offset = index > 0 && kinds_[index - 1] == DTK_TZ;
    if ((offset_follows && is_greenwich(word)) || (follows_offset && has_time_ && strlen(word) > 2))
        replace(index, "");
    else
        abbreviation_at_ = index;
}

// A field that begins with letters and goes on: Asia/Shanghai, GMT+08:00 or CST-8.
void TimeFields::look_at_zone_name(int index)
{
    const char *name = fields_[index];
    const char *offset = name + strspn(name, letters);
    const bool from_greenwich = is_greenwich({name, offset});
    if (from_greenwich && (*offset == '+' || *offset == '-'))
        return replace(index, offset);
    if (!keeps_zone() || !counts_westward(name))
        return;
    if (from_greenwich)
        ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
                errmsg("the time zone in \"%s\" is ambiguous", text_),
                errhint("Have the source write the offset with its sign, such as +08:00."));
    if (should_warn(Doubt::TimeZone))
        warn(Doubt::TimeZone,
             psprintf("the offset in \"%s\" was read by the POSIX rule, in which east is negative",
                      text_),
             "", "Have the source write the offset alone, such as +08:00.");
}

void TimeFields::look_at(int index)
{
    const char *field = fields_[index];
    switch (kinds_[index]) {
    case DTK_NUMBER:
        return look_at_number(index);
    case DTK_STRING:
        return look_at_word(index);
    case DTK_TIME:
        has_time_ = true;
        return;
    case DTK_TZ:
        // For a zone that has no abbreviation, Go writes +0800 +08.
        if (std::exchange(has_offset_, true) && kinds_[index - 1] == DTK_TZ &&
            std::string_view(fields_[index - 1]).starts_with(field))
            replace(index, "");
        return;
    case DTK_DATE:
        if (!is_digit(*field) && kind_of_word(field) != MONTH)
            return look_at_zone_name(index);
        // Oracle separates the parts of a time with dots.
        if (date_is_complete() && !has_time_ && starts_like(field, "99.99.99")) {
            has_time_ = true;
            return replace(index, psprintf("%.2s:%.2s:%s", field, field + 3, field + 6));
        }
        return add_to_date(field);
    default:
        return;
    }
}

// What an abbreviation means can depend on the date, so the rest of the text is parsed first.
void TimeFields::resolve_abbreviation(int index, Order order)
{
    char *const abbreviation = std::exchange(fields_[index], pstrdup(""));
    const bool was_changed = std::exchange(is_changed_, true);
    Timestamp local_time = GetCurrentTransactionStartTimestamp();
    if (type_ == TIMESTAMPTZOID && date_is_complete())
        local_time = DatumGetTimestamp(parse_in_order(order, respelt(), TIMESTAMPOID, -1));

    if (const std::optional<int> east = offset_in_current_zone(abbreviation, local_time)) {
        const int seconds = std::abs(*east);
        return replace(
            index, psprintf("%c%02d:%02d:%02d", *east < 0 ? '-' : '+', seconds / SECS_PER_HOUR,
                            seconds % SECS_PER_HOUR / SECS_PER_MINUTE, seconds % SECS_PER_MINUTE));
    }
    fields_[index] = abbreviation;
    is_changed_ = was_changed;
    if (keeps_zone())
        warn_if_ambiguous(format_, abbreviation, local_time);
}

std::optional<Datum> TimeFields::parse(int32 typmod)
{
    // If the text cannot be split, the input function will say so.
    if (ParseDateTime(text_, buffer_, sizeof buffer_, fields_, kinds_, MAXDATEFIELDS, &count_) != 0)
        count_ = 0;
    for (int index = 0; index < count_; index++)
        look_at(index);

    const std::optional<Order> order =
        has_date() ? choose_date_order(format_, date_, text_) : Order::Ymd;
    if (!order)
        return std::nullopt;
    if (abbreviation_at_)
        resolve_abbreviation(*abbreviation_at_, *order);
    return parse_in_order(*order, respelt(), type_, typmod);
}

} // namespace

bool is_iso_time(std::string_view text)
{
    constexpr std::string_view date = "9999-99-99";
    if (!starts_like(text, date) || text.substr(5, 2) == "00" || text.substr(8, 2) == "00")
        return false;
    text.remove_prefix(date.size());
    if (text.empty())
        return true;
    return (starts_like(text, " 99:") || starts_like(text, "T99:")) &&
           std::ranges::all_of(text.substr(1), [](char c) {
               return is_digit(c) || c == ':' || c == '.' || c == '+' || c == '-' || c == 'Z';
           });
}

std::optional<Datum> read_usual_time(std::string_view text, Oid type, int32 typmod)
{
    const auto number = [&](size_t at, size_t digits) {
        return static_cast<int>(parse_integer(text.substr(at, digits)).value_or(0));
    };
    constexpr std::string_view date = "9999-99-99";
    constexpr std::string_view date_and_time = "9999-99-99 99:99:99";
    if (type == DATEOID ? text.size() != date.size() || !starts_like(text, date)
                        : type != TIMESTAMPOID || !starts_like(text, date_and_time))
        return std::nullopt;

    const int year = number(0, 4), month = number(5, 2), day = number(8, 2);
    if (year == 0 || month == 0 || month > MONTHS_PER_YEAR || day == 0 ||
        day > day_tab[isleap(year)][month - 1])
        return std::nullopt;
    const int days = date2j(year, month, day) - POSTGRES_EPOCH_JDATE;
    if (type == DATEOID)
        return DateADTGetDatum(days);

    const int hour = number(11, 2), minute = number(14, 2), second = number(17, 2);
    const std::string_view fraction = text.substr(date_and_time.size());
    const size_t precision = typmod < 0 ? MAX_TIMESTAMP_PRECISION : typmod;
    if (hour >= HOURS_PER_DAY || minute >= MINS_PER_HOUR || second >= SECS_PER_MINUTE ||
        !(fraction.empty() || (fraction.size() <= precision + 1 && starts_like(fraction, ".9") &&
                               std::ranges::all_of(fraction.substr(1), is_digit))))
        return std::nullopt;
    int microseconds = 0;
    for (size_t place = 1; place <= MAX_TIMESTAMP_PRECISION; place++)
        microseconds = microseconds * 10 + (place < fraction.size() ? fraction[place] - '0' : 0);
    return TimestampGetDatum(days * USECS_PER_DAY + hour * USECS_PER_HOUR +
                             minute * USECS_PER_MINUTE + second * USECS_PER_SEC + microseconds);
}

std::optional<Datum> time_from_text(const CellFormat &format, std::string_view bytes, Oid type,
                                    int32 typmod)
{
    return TimeFields(format, plain_text(format, bytes), type).parse(typmod);
}

} // namespace datahub::convert
