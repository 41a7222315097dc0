#include <bit>

#include "datahub_fdw/sync/write/prepared.hpp"

namespace datahub::sync {
namespace {

constexpr uint64 runs_of_first_plan = 256;

} // namespace

uint64 Prepared::run(Datum *values, const bool *nulls)
{
    // A generic plan that was made while the table was small would scan it however it grows.
    if (++runs_ >= runs_of_first_plan && std::has_single_bit(runs_))
        SPI_freeplan(std::exchange(plan_, nullptr));
    if (plan_ == nullptr)
        plan_ = SPI_prepare_cursor(text_.c_str(), static_cast<int>(types_.size()), types_.data(),
                                   cursor_options_);

    char *marks = nulls != nullptr ? static_cast<char *>(palloc(types_.size())) : nullptr;
    for (size_t i = 0; marks != nullptr && i < types_.size(); i++)
        marks[i] = nulls[i] ? 'n' : ' ';
    const int result = SPI_execute_plan(plan_, values, marks, false, 0);
    if (result < 0)
        elog(ERROR, "could not write to the target: %s", SPI_result_code_string(result));
    return SPI_processed;
}

} // namespace datahub::sync
