// Compares rows by key, as the key's index does.
#pragma once

#include <array>

#include "datahub_fdw/sync/plan/target.hpp"

extern "C" {
#include "utils/sortsupport.h"
}

namespace datahub::sync {

class KeyOrder {
public:
    explicit KeyOrder(const Target &target);

    // Call it inside pg::call.
    int compare(const Row &a, const Row &b)
    {
        for (SortSupportData &column : columns_) {
            const int i = column.ssup_attno - 1;
            if (const int order = column.comparator(a.values[i], b.values[i], &column); order != 0)
                return order;
        }
        return 0;
    }

    // The integers with which a key begins. Sorting by a copy of them need not visit the rows.
    using Prefix = std::array<int64, 2>;
    bool prefix_is_whole_key() const { return prefix_bytes_.size() == columns_.size(); }
    Prefix prefix(const Row &row) const
    {
        Prefix prefix{};
        for (size_t i = 0; i < prefix_bytes_.size(); i++) {
            const Datum value = row.values[columns_[i].ssup_attno - 1];
            prefix[i] = prefix_bytes_[i] == sizeof(int64)   ? DatumGetInt64(value)
                        : prefix_bytes_[i] == sizeof(int32) ? DatumGetInt32(value)
                                                            : DatumGetInt16(value);
        }
        return prefix;
    }

private:
    std::vector<SortSupportData> columns_;
    std::vector<int> prefix_bytes_;
};

// Compares the values of version_column.
class VersionOrder {
public:
    // Without a column it must not be used.
    VersionOrder(const Target &target, AttrNumber column);

    // Call it inside pg::call.
    bool is_lower(Datum a, Datum b) { return order_.comparator(a, b, &order_) < 0; }

private:
    SortSupportData order_{};
};

} // namespace datahub::sync
