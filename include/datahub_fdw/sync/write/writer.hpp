// The last step of a replay: sets of rows go into the target.
#pragma once

#include "datahub_fdw/sync/plan/target.hpp"

namespace datahub::sync {

// The setting datahub_fdw.direct_write.
inline bool direct_write_enabled = true;

// Values by the target's attribute numbers, less one. Those of the filled columns have the
// column's exact type, typmod and domain applied; for a delete only the key is there. The others
// are NULL. A writer may fill those in, since no row is written twice.
struct Row {
    Datum *values;
    bool *nulls;
};

enum class Action {
    Append,         // INSERT, into a table with no primary key
    InsertIfAbsent, // INSERT ... ON CONFLICT (key) DO NOTHING
    Overwrite,      // INSERT ... ON CONFLICT (key) DO UPDATE of WriteShape::overwritten
    Delete,         // DELETE by key
};

// Which columns a write touches. Lists are in order of attribute number.
struct WriteShape {
    // Take the row's value, as with OVERRIDING SYSTEM VALUE. The rest get their defaults.
    std::vector<AttrNumber> filled;
    // What an update takes from the row that would have been inserted, defaults included. It leaves
    // out key columns that have one image, so it may be empty: the row then stays as it is.
    std::vector<AttrNumber> overwritten;
    // Filled columns outside the key that are GENERATED ALWAYS AS IDENTITY. SQL cannot update
    // them, so an update that would is an error.
    std::vector<AttrNumber> immutable;
};

// Lives for one attempt at part of a batch, within one subtransaction, as the sync's role. After it
// throws it is only destroyed, and the subtransaction is rolled back.
class Writer {
public:
    virtual ~Writer() = default;
    // No two rows have equal keys. The effect is that of one statement for each row, in order, and
    // the next call sees it. Rows come sorted by key wherever their order cannot show.
    virtual void write(Action action, std::span<const Row> rows) = 0;
    // An Overwrite that is to look like an UPDATE to row triggers, if the row is there.
    virtual void update(const Row &row) { write(Action::Overwrite, {&row, 1}); }
    // After the last write, on success.
    virtual void finish() = 0;
};

// Right for every target.
std::unique_ptr<Writer> make_sql_writer(const Target &target, const WriteShape &shape);

// Writes through the table and index access methods. Null unless that is sure to be right.
// It may fail where SQL would not, as when another session inserts a key that it has just found
// absent: the rows are then tried again in smaller sets, and in the end through SQL.
std::unique_ptr<Writer> make_direct_writer(const Target &target, const WriteShape &shape);

} // namespace datahub::sync
