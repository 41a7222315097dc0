#include "datahub_fdw/sync/write/key_order.hpp"

extern "C" {
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
}

namespace datahub::sync {
namespace {

// The size of a signed integer that the operator compares, as it does for dates and times; else 0.
int integer_bytes(Oid less)
{
    switch (get_opcode(less)) {
    case F_INT2LT:
        return sizeof(int16);
    case F_INT4LT:
    case F_DATE_LT:
        return sizeof(int32);
    case F_INT8LT:
    case F_TIMESTAMP_LT:
    case F_TIMESTAMPTZ_LT:
        return sizeof(int64);
    default:
        return 0;
    }
}

} // namespace

KeyOrder::KeyOrder(const Target &target) : columns_(target.key().size())
{
    for (size_t i = 0; i < columns_.size(); i++) {
        const Target::KeyColumn &key = target.key()[i];
        columns_[i].ssup_cxt = CurrentMemoryContext;
        columns_[i].ssup_collation = key.collation;
        columns_[i].ssup_attno = key.number;
        pg::call([&] { PrepareSortSupportFromOrderingOp(key.less, &columns_[i]); });
        const int bytes = pg::call([&] { return integer_bytes(key.less); });
        if (bytes > 0 && prefix_bytes_.size() == i && i < Prefix().size())
            prefix_bytes_.push_back(bytes);
    }
}

VersionOrder::VersionOrder(const Target &target, AttrNumber column)
{
    if (column == InvalidAttrNumber)
        return;
    order_.ssup_cxt = CurrentMemoryContext;
    order_.ssup_collation = target.column(column)->attcollation;
    const Oid less = target.less_operator(column);
    pg::call([&] { PrepareSortSupportFromOrderingOp(less, &order_); });
}

} // namespace datahub::sync
