#pragma once

#include "wire/row.hpp"

namespace datahub::emulator {

// Reads what PostgreSQL's COPY TO writes, as text or CSV, into DataHub's text form.
class CopyReader {
public:
    CopyReader(std::string_view input, bool csv, const Schema &schema)
        : rest_(input), csv_(csv), schema_(schema)
    {
    }

    // False at the end of the input.
    bool next(Row &row);

private:
    std::string_view take_until(char separator);
    Cell text_cell(Row &row);
    Cell csv_cell(Row &row);

    std::string_view rest_;
    bool csv_;
    const Schema &schema_;
};

} // namespace datahub::emulator
