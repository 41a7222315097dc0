#include "datahub_fdw/fdw/result_rows.hpp"
#include "datahub_fdw/pg/memory.hpp"

extern "C" {
#include "miscadmin.h"
#include "utils/tuplestore.h"
}

namespace datahub::fdw {

ResultRows::ResultRows(FunctionCallInfo fcinfo)
    : result_(reinterpret_cast<ReturnSetInfo *>(fcinfo->resultinfo))
{
    if (result_ == nullptr || !IsA(result_, ReturnSetInfo) || result_->expectedDesc == nullptr ||
        (result_->allowedModes & SFRM_Materialize) == 0)
        throw pg::Error(ERRCODE_FEATURE_NOT_SUPPORTED,
                        "set-valued function called in context that cannot accept a set");

    const pg::UseMemory memory(result_->econtext->ecxt_per_query_memory);
    pg::call([&] {
        result_->returnMode = SFRM_Materialize;
        result_->setDesc = CreateTupleDescCopy(result_->expectedDesc);
        result_->setResult = tuplestore_begin_heap(
            (result_->allowedModes & SFRM_Materialize_Random) != 0, false, work_mem);
    });
}

void ResultRows::add(std::initializer_list<std::optional<Datum>> row)
{
    if (std::ssize(row) != result_->setDesc->natts)
        throw std::logic_error("a function's row does not match its declaration");
    pg::call([&] {
        auto *values = static_cast<Datum *>(palloc(row.size() * sizeof(Datum)));
        auto *nulls = static_cast<bool *>(palloc(row.size()));
        for (size_t i = 0; i < row.size(); ++i) {
            values[i] = row.begin()[i].value_or(0);
            nulls[i] = !row.begin()[i].has_value();
        }
        tuplestore_putvalues(result_->setResult, result_->setDesc, values, nulls);
    });
}

} // namespace datahub::fdw
