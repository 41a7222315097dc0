#include "control/copy_reader.hpp"

#include "error.hpp"
#include "text.hpp"

#include <algorithm>
#include <cctype>
#include <chrono>

namespace datahub::emulator {
namespace {

std::string unescape(std::string_view text)
{
    constexpr std::string_view letters = "bfnrtv";
    constexpr std::string_view controls = "\b\f\n\r\t\v";
    std::string result;
    for (size_t i = 0; i < text.size(); i++) {
        const bool escaped = text[i] == '\\' && i + 1 < text.size();
        i += escaped ? 1 : 0;
        const size_t letter = escaped ? letters.find(text[i]) : std::string_view::npos;
        result += letter == std::string_view::npos ? text[i] : controls[letter];
    }
    return result;
}

// Takes one of `leads` and then up to `width` digits, padded to that width on the right.
std::optional<int> take_digits(std::string_view &text, std::string_view leads, size_t width)
{
    if (!leads.empty()) {
        if (text.empty() || leads.find(text.front()) == std::string_view::npos)
            return std::nullopt;
        text.remove_prefix(1);
    }
    int number = 0;
    for (size_t i = 0; i < width; i++) {
        number *= 10;
        if (!text.empty() && std::isdigit(static_cast<unsigned char>(text.front()))) {
            number += text.front() - '0';
            text.remove_prefix(1);
        }
    }
    return number;
}

// YYYY-MM-DD[ HH:MM:SS[.ffffff]][+HH[:MM[:SS]]], as microseconds since 1970.
std::optional<int64_t> parse_iso_time(std::string_view text)
{
    using namespace std::chrono;
    if (text.size() < 10 || text[4] != '-' || text[7] != '-')
        return std::nullopt;
    const auto part = [&](std::string_view leads, size_t width) {
        return take_digits(text, leads, width).value_or(0);
    };
    const auto time_of_day = [&](std::string_view leads) {
        seconds time = hours(part(leads, 2));
        time += minutes(part(":", 2));
        return time + seconds(part(":", 2));
    };
    const year_month_day date{year(part("", 4)), month(part("-", 2)), day(part("-", 2))};
    microseconds time = sys_days(date).time_since_epoch() + time_of_day(" T");
    time += microseconds(part(".", 6));
    const int sign = text.starts_with('-') ? -1 : 1;
    time -= sign * time_of_day("+-");
    return date.ok() && text.empty() ? std::optional(time.count()) : std::nullopt;
}

// What is in neither PostgreSQL's form nor DataHub's is left for the check of the row to refuse.
std::string_view to_datahub(std::string_view text, FieldType type, Row &row)
{
    if (type == FieldType::boolean && (text == "t" || text == "f"))
        return text == "t" ? "true" : "false";
    if (type == FieldType::timestamp)
        if (const auto time = parse_iso_time(text))
            return row.keep(number_text(*time));
    return text;
}

} // namespace

std::string_view CopyReader::take_until(char separator)
{
    const auto *end =
        std::ranges::find_if(rest_, [&](char c) { return c == separator || c == '\n'; });
    std::string_view taken(rest_.begin(), end);
    rest_.remove_prefix(taken.size());
    // Python's csv module ends its lines as Windows does.
    if (taken.ends_with('\r') && rest_.starts_with('\n'))
        taken.remove_suffix(1);
    return taken;
}

Cell CopyReader::text_cell(Row &row)
{
    const std::string_view text = take_until('\t');
    if (text == "\\N")
        return std::nullopt;
    return text.find('\\') == std::string_view::npos ? text : row.keep(unescape(text));
}

Cell CopyReader::csv_cell(Row &row)
{
    if (!rest_.starts_with('"')) {
        const std::string_view text = take_until(',');
        return text.empty() ? Cell() : text;
    }
    std::string text;
    for (bool first = true; rest_.starts_with('"'); first = false) {
        const size_t close = rest_.find('"', 1);
        if (close == std::string_view::npos)
            malformed_record("A quote is not closed.");
        text.append(first ? "" : "\"").append(rest_.substr(1, close - 1));
        rest_.remove_prefix(close + 1);
    }
    return row.keep(text.append(take_until(',')));
}

bool CopyReader::next(Row &row)
{
    if (rest_.empty())
        return false;
    row.clear();
    for (const Field &field : schema_.fields) {
        const Cell cell = csv_ ? csv_cell(row) : text_cell(row);
        row.cells.push_back(cell ? to_datahub(*cell, field.type, row) : cell);
        const bool line_ends = rest_.empty() || rest_.front() == '\n';
        rest_.remove_prefix(rest_.empty() ? 0 : 1);
        if (line_ends != (row.cells.size() == schema_.fields.size()))
            malformed_record("Expected {} columns.", schema_.fields.size());
    }
    return true;
}

} // namespace datahub::emulator
