// PostgreSQL splits the text into fields, and in the end parses it. In between, we respell the
// fields that it would refuse or misread, and choose the order of the date's numbers:
//
//     Mon Jun 10 12:00:00 CST 2024             mon jun 10 12:00:00 +08:00:00 2024
//     10-JUN-24 01.30.00.000000 PM GMT+08:00   10-jun-24 01:30:00.000000 pm +08:00, day first
//     2024-06-10 12:00:00 +0800 CST m=+0.5     2024-06-10 12:00:00 +0800
#include "datahub_fdw/value/time_text.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/value/digits.hpp"
#include "datahub_fdw/value/reporter.hpp"
#include "datahub_fdw/value/text.hpp"

extern "C" {
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "pgtime.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
}

namespace datahub::value {
namespace {

// miscadmin.h has a variable of the same name as the type.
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

// What a text holds besides its time of day and its zone.
struct DateParts {
    struct Number {
        int value;
        int digits;
    };

    std::array<Number, 3> numbers{};
    int count = 0;
    std::optional<int> month_name_at{}; // how many numbers come before a month's name
};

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
const char *choices(const ValueOptions &options, const DateParts &parts)
{
    StringInfo hint = makeStringInfo();
    for (const Reading &reading : readings)
        if (const Date date = reading.of(parts); date.is_possible()) {
            const char *purpose =
                psprintf("If it means %04d-%02d-%02d", date.year, date.month, date.day);
            const char *line = hint_to_set(options, purpose, "date_order", reading.keyword);
            appendStringInfo(hint, "%s%s", hint->len > 0 ? "\n" : "", line);
        }
    return hint->data;
}

std::optional<Order> zero_date(const ValueOptions &options, const char *text)
{
    if (options.zero_dates == ZeroDates::Null)
        return std::nullopt;
    const char *hint = hint_to_set(options, "To read such dates as NULL", "zero_dates", "null");
    ereport(ERROR, errcode(ERRCODE_DATETIME_FIELD_OVERFLOW),
            errmsg("date/time field value out of range: \"%s\"", text),
            errdetail("PostgreSQL has no date with a zero month or day."), errhint("%s", hint));
}

std::optional<Order> order_of_numbers(const ValueOptions &options, const DateParts &parts,
                                      const char *text)
{
    const bool year_is_first = parts.numbers[0].digits > 2;
    const bool is_settled = year_is_first || options.date_order;
    const Order order = year_is_first ? Order::Ymd : options.date_order.value_or(session_order());
    const Date date = std::ranges::find(readings, order, &Reading::order)->of(parts);
    const bool has_rival =
        !year_is_first && std::ranges::any_of(readings, [&](const Reading &reading) {
            return reading.of(parts).is_possible() && reading.of(parts) != date;
        });

    // 06/10/00 is a zero date only if we know that the year is first.
    if ((date.month == 0 || date.day == 0) && (is_settled || !has_rival))
        return zero_date(options, text);
    if (!date.is_possible() && has_rival) {
        const char *hint = choices(options, parts);
        ereport(ERROR, errcode(ERRCODE_DATETIME_FIELD_OVERFLOW),
                errmsg("date/time field value out of range: \"%s\"", text), errhint("%s", hint));
    }
    if (has_rival && !is_settled && should_warn(Doubt::DateOrder))
        warn(Doubt::DateOrder,
             psprintf("\"%s\" was read as %04d-%02d-%02d, but date_order is not set", text,
                      date.year, date.month, date.day),
             "", choices(options, parts));
    return order;
}

// Oracle's 10-JUN-24 and the 10 Jun 24 of RFC 822 both end with the year.
Order order_with_month_name(const ValueOptions &options, const DateParts &parts, const char *text)
{
    const Number first = parts.numbers[0];
    const Number second = parts.numbers[1];
    const bool year_is_first =
        first.digits > 2 || first.value > last_day ||
        (options.date_order == Order::Ymd && parts.month_name_at == 1 && second.value <= last_day);
    const Number year = year_is_first ? first : second;
    if (year.digits <= 2 && year.value >= oracle_pivot && year.value < postgres_pivot &&
        should_warn(Doubt::Century))
        warn(Doubt::Century,
             psprintf("the year of \"%s\" was read as 20%d, but to Oracle it is 19%d", text,
                      year.value, year.value),
             "", "Have the source write years with four digits.");
    return year_is_first ? Order::Ymd : Order::Dmy;
}

// The order in which PostgreSQL is to read the numbers, or none for a zero date that becomes NULL.
// Warns if the order is a guess, and fails if only another order would give a date.
std::optional<Order> choose_date_order(const ValueOptions &options, const DateParts &parts,
                                       const char *text)
{
    if (parts.month_name_at && parts.count == 2)
        return order_with_month_name(options, parts, text);
    if (!parts.month_name_at && parts.count == 3)
        return order_of_numbers(options, parts, text);
    return options.date_order.value_or(session_order());
}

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

// Seconds east of Greenwich, if the zone goes by this abbreviation.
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

// For an abbreviation that is left to PostgreSQL's list.
void warn_if_ambiguous(const ValueOptions &options, const char *abbreviation, Timestamp local_time)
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
                        ? hint_to_set(options, psprintf("If it is the time of %s", other.zone),
                                      "timezone", other.zone)
                        : "Have the source write an offset, such as +03:00.");
    }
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
    const int previous_order = ::DateOrder;
    volatile Datum value = 0;
    PG_TRY();
    {
        ::DateOrder = order == Order::Ymd ? DATEORDER_YMD
                                          : (order == Order::Dmy ? DATEORDER_DMY : DATEORDER_MDY);
        value = parse_with(input_function(type), text, typmod);
    }
    PG_FINALLY();
    {
        ::DateOrder = previous_order;
    }
    PG_END_TRY();
    return value;
}

// The text with what stands in the way of splitting it removed.
char *plain_text(const ValueOptions &options, std::string_view bytes)
{
    const std::span<char> narrow(static_cast<char *>(palloc(bytes.size())), bytes.size());
    std::ranges::copy(bytes, narrow.begin());
    char *plain = c_string(storable_text(options, client::make_half_width(narrow)));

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
    TimeFields(const ValueOptions &options, const char *text, Oid type)
        : options_(options), text_(text), type_(type)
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

    const ValueOptions &options_;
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

    if (const std::optional<int> east = offset_in(session_timezone, abbreviation, local_time)) {
        const int seconds = std::abs(*east);
        return replace(
            index, psprintf("%c%02d:%02d:%02d", *east < 0 ? '-' : '+', seconds / SECS_PER_HOUR,
                            seconds % SECS_PER_HOUR / SECS_PER_MINUTE, seconds % SECS_PER_MINUTE));
    }
    fields_[index] = abbreviation;
    is_changed_ = was_changed;
    if (keeps_zone())
        warn_if_ambiguous(options_, abbreviation, local_time);
}

std::optional<Datum> TimeFields::parse(int32 typmod)
{
    // If the text cannot be split, the input function will say so.
    if (ParseDateTime(text_, buffer_, sizeof buffer_, fields_, kinds_, MAXDATEFIELDS, &count_) != 0)
        count_ = 0;
    for (int index = 0; index < count_; index++)
        look_at(index);

    const std::optional<Order> order =
        has_date() ? choose_date_order(options_, date_, text_) : Order::Ymd;
    if (!order)
        return std::nullopt;
    if (abbreviation_at_)
        resolve_abbreviation(*abbreviation_at_, *order);
    return parse_in_order(*order, respelt(), type_, typmod);
}

// Whether the text is like 2024-06-10 12:00+08, which means the same under every setting.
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

// The caller has seen that they are digits.
int two_digits(std::string_view text, size_t at)
{
    return (text[at] - '0') * 10 + (text[at + 1] - '0');
}

// Takes :MM:SS[.ffffff] off the front of the text, and gives it in microseconds.
std::optional<int64> take_minutes(std::string_view &text)
{
    if (!starts_like(text, ":99:99") || text[1] > '5' || text[4] > '5')
        return std::nullopt;
    int64 time = two_digits(text, 1) * USECS_PER_MINUTE + two_digits(text, 4) * USECS_PER_SEC;
    size_t at = 6;
    if (starts_like(text.substr(at), ".9"))
        for (int place = 100'000; ++at < text.size() && is_digit(text[at]) && place > 0;
             place /= 10)
            time += (text[at] - '0') * place;
    text.remove_prefix(at);
    return time;
}

// Takes Z, +08 or -03:30.
std::optional<int64> parse_offset(std::string_view text)
{
    if (text == "Z")
        return 0;
    const std::string_view digits = text.substr(1);
    const bool has_minutes = digits.size() == 5 && starts_like(digits, "99:99") && digits[3] <= '5';
    if ((text[0] != '+' && text[0] != '-') ||
        !(has_minutes || (digits.size() == 2 && starts_like(digits, "99"))) ||
        two_digits(digits, 0) > MAX_TZDISP_HOUR)
        return std::nullopt;
    const int64 size = two_digits(digits, 0) * USECS_PER_HOUR +
                       (has_minutes ? two_digits(digits, 3) * USECS_PER_MINUTE : 0);
    return text[0] == '-' ? -size : size;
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

std::optional<IsoTime> parse_iso_time(std::string_view text)
{
    if (!starts_like(text, "9999-99-99"))
        return std::nullopt;
    const int year = two_digits(text, 0) * 100 + two_digits(text, 2);
    const int month = two_digits(text, 5), day = two_digits(text, 8);
    if (year == 0 || month == 0 || month > MONTHS_PER_YEAR || day == 0 ||
        day > day_tab[isleap(year)][month - 1])
        return std::nullopt;
    IsoTime time{(date2j(year, month, day) - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY, std::nullopt};
    text.remove_prefix(10);
    if (text.empty())
        return time;

    if (!(starts_like(text, " 99") || starts_like(text, "T99")))
        return std::nullopt;
    const int hour = two_digits(text, 1);
    text.remove_prefix(3);
    const std::optional<int64> minutes = take_minutes(text);
    if (hour >= HOURS_PER_DAY || !minutes)
        return std::nullopt;
    time.wall_clock += hour * USECS_PER_HOUR + *minutes;
    if (!text.empty())
        time.offset = parse_offset(text);
    return text.empty() || time.offset ? std::optional(time) : std::nullopt;
}

std::optional<int64> parse_clock(std::string_view text)
{
    const bool negative = text.starts_with('-');
    text.remove_prefix(negative);
    const size_t digits = starts_like(text, "999") ? 3 : 2;
    if (!starts_like(text, "99"))
        return std::nullopt;
    const int64 hours = parse_integer(text.substr(0, digits)).value_or(0);
    text.remove_prefix(digits);
    const std::optional<int64> minutes = take_minutes(text);
    if (!minutes || !text.empty())
        return std::nullopt;
    return (negative ? -1 : 1) * (hours * USECS_PER_HOUR + *minutes);
}

std::optional<Datum> time_from_text(const ValueOptions &options, std::string_view bytes, Oid type,
                                    int32 typmod)
{
    if (is_iso_time(bytes))
        return parse_with(input_function(type), bytes, typmod);
    return TimeFields(options, plain_text(options, bytes), type).parse(typmod);
}

} // namespace datahub::value
