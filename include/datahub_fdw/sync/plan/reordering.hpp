// How far changes to a table can be rearranged before it shows.
#pragma once

#include "datahub_fdw/sync/write/writer.hpp"

namespace datahub::sync {

// From least to most.
enum class Leeway {
    OneByOne, // a row trigger, say, would see the later rows of a statement
    InOrder,  // rows can share a statement, but those of different keys affect each other
    ByKey,    // only the order within a key matters, but any row may break a constraint
    Folded,   // a row that is soon overwritten can be left out, if can_fold_away() says so
};

class TableLeeway {
public:
    // Looks at the table and all its partitions.
    TableLeeway(const Target &target, const WriteShape &shape);

    Leeway leeway() const { return leeway_; }
    // Whether the table is sure to accept the row.
    bool can_fold_away(const Row &row) const;
    // Whether an upsert would not do for an UPDATE. It first makes a row with defaults in the
    // columns that the update keeps, which can break a CHECK, or draw from a sequence. Nor does it
    // find rows in tables that inherit from the target.
    bool needs_real_updates() const { return (keeps_columns_ && defaults_show_) || has_heirs_; }
    // Whether overwriting a row is the same as deleting and inserting it.
    bool overwrite_replaces() const { return overwrite_replaces_; }

private:
    void limit(Leeway leeway) { leeway_ = std::min(leeway_, leeway); }
    void inspect_columns(const Target &target, const WriteShape &shape);
    void inspect_default(Node *value);
    void inspect_relation(Relation relation, List *family);
    void inspect_trigger(const Trigger &trigger, List *family);
    void inspect_index(Relation table, Relation index);

    Leeway leeway_ = Leeway::Folded;
    bool overwrite_replaces_ = true;
    bool keeps_columns_ = false;
    bool defaults_show_ = false;
    bool has_heirs_ = false;
    std::vector<AttrNumber> not_null_;
    std::vector<AttrNumber> indexed_varlenas_;
};

} // namespace datahub::sync
