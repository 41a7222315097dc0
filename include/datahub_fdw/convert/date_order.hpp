// Which of a date's numbers is the year, the month and the day. Call it inside pg::call.
#pragma once

#include <array>
#include <optional>

#include "datahub_fdw/convert/cell_format.hpp"

namespace datahub::convert {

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

// The order in which PostgreSQL is to read them, or none for a zero date that becomes NULL.
// Warns if the order is a guess, and fails if only another order would give a date.
std::optional<DateOrder> choose_date_order(const CellFormat &format, const DateParts &parts,
                                           const char *text);

} // namespace datahub::convert
