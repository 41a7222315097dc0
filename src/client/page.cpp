#include "datahub_fdw/client/page.hpp"

#include <charconv>
#include <cmath>

namespace datahub::client {

namespace {

template <class Number>
std::string_view print(Number value, CellScratch &scratch)
{
    return {scratch.data(),
            std::to_chars(scratch.data(), scratch.data() + scratch.size(), value).ptr};
}

template <class Real>
std::string_view print_real(Real value, CellScratch &scratch)
{
    if (std::isnan(value))
        return "NaN";
    if (std::isinf(value))
        return value > 0 ? "Infinity" : "-Infinity";
    return print(value, scratch);
}

} // namespace

std::string_view cell_text(const Cell &cell, CellScratch &scratch)
{
    switch (cell.kind) {
    case CellKind::Text:
        return cell.text();
    case CellKind::Integer:
        return print(cell.integer, scratch);
    case CellKind::Boolean:
        return cell.integer != 0 ? "true" : "false";
    case CellKind::Float:
        return print_real(static_cast<float>(cell.real), scratch);
    case CellKind::Double:
        return print_real(cell.real, scratch);
    case CellKind::Null:
        break;
    }
    return "";
}

} // namespace datahub::client
