// What a table has that can tell one way of writing its rows from another.
#pragma once

#include "datahub_fdw/stream/position.hpp"
#include "datahub_fdw/target/target.hpp"

namespace datahub::sync {

// How far changes can be rearranged with the same result, from least to most.
enum class Reordering {
    OneByOne, // something, such as a row trigger, would see the later rows of a statement
    InOrder,  // rows can share a statement, but the order of different keys matters
    ByKey,    // only the order within a key matters, but any row may break a constraint
    Folded,   // a row that is soon overwritten can be left out, if surely_accepts() it
};

struct TableTraits {
    // Looks at the whole family, which can run code that its owners control.
    // `filled` are the columns that no insert leaves to their defaults.
    static TableTraits of(const Target &target, const Columns &filled,
                          std::optional<ApplyAs> apply_as);

    // Needs Reordering::Folded. A NULL in one of these columns is taken for a value.
    bool surely_accepts(const Row &row, const Columns &filled) const;

    // False if the partition has gained something since, which the direct writer must not ignore.
    // It may ereport.
    bool still_describe(Relation partition, std::optional<ApplyAs> apply_as) const;

    Reordering reordering = Reordering::Folded;
    // Why it must be written through SQL, as a clause for a message; null if it need not be.
    const char *needs_sql = nullptr;
    // Something, such as a row trigger, could tell an upsert from an update.
    bool upserts_show = false;
    // An upsert first makes a row with defaults, which can break a CHECK or draw from a sequence.
    bool defaults_show = false;
    // Other tables inherit from it, and an upsert does not find their rows.
    bool has_child_tables = false;
    // Something other than the table could tell if its changes and another table's were reordered.
    bool order_shows_outside = false;
    bool has_foreign_keys = false; // that are checked
    bool is_referenced = false;    // by a foreign key
    bool deletes_cascade = false;  // or set NULL, or a default
    bool has_deferrable_index = false;
    bool is_published = false;
    bool has_triggers = false;
    bool fires_row_triggers = false; // also those of foreign keys and deferrable constraints
    bool has_deferrable_triggers = false;
    bool has_write_rules = false; // on INSERT or UPDATE

    Columns not_null;
    std::vector<AttrNumber> indexed_varlenas;
};

// What a target needs when Citus may have spread it over other nodes.

bool citus_is_installed();

// Whether Citus divides the table among nodes. It then refuses to update the distribution column.
bool is_distributed(const Target &target);

// Citus commits here first and on the nodes afterwards. If a node was lost in between, an earlier
// batch's rows stay invisible until Citus recovers them: an insert waits for such a row, but a
// delete would miss it. This throws an error that is worth a retry while that is so.
void await_citus_commits(const Target &target);

} // namespace datahub::sync
