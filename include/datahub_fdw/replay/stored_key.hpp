// A target's keys and versions in a form that outlasts a dump and a widening of their columns.
#pragma once

#include "datahub_fdw/target/plan.hpp"

extern "C" {
#include "utils/sortsupport.h"
}

namespace datahub::sync {

// Lives within a transaction. Its functions throw, and allocate in CurrentMemoryContext.
class StoredKey {
public:
    explicit StoredKey(const TablePlan &plan);

    // Texts and hashes can be compared only with those that were made under the same layout.
    int64 layout() const { return layout_; }
    // The same for keys that the index takes for equal. For some types it is the same for all.
    int64 hash(const Row &row) const;

    // The key's values, in the order of its columns.
    using Key = const Datum *;
    Key copy(const Row &row) const;
    std::vector<std::string> texts(const Row &row) const;
    Key parse(const std::vector<std::string> &texts) const;
    int compare(Key a, Key b);

    // Unset if the row has no version.
    std::optional<Datum> copy_version(const Row &row) const;
    std::optional<std::string> version_text(const Row &row) const;
    Datum parse_version(const std::string &text) const;
    bool is_lower(Datum a, Datum b);

private:
    enum class Hashed { Not, Integer, Bytes, Numeric };
    struct Column {
        AttrNumber number;
        Oid type; // never a domain
        int16 length;
        bool by_value;
        Hashed hashed = Hashed::Not;
        SortSupportData order{};
    };

    Column describe(const Target &target, AttrNumber number, Oid less, Oid collation);
    bool has_version(const Row &row) const { return version_ && !row.nulls[version_->number - 1]; }

    std::vector<Column> columns_;
    std::optional<Column> version_;
    int64 layout_;
};

} // namespace datahub::sync
