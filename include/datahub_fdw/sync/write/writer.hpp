// The last step of a replay: sets of rows go into the target. A writer decides nothing.
#pragma once

#include "datahub_fdw/sync/plan/target.hpp"

namespace datahub::sync {

// One SQL statement without its rows. WritePolicy makes these.
struct Write {
    enum class Kind {
        Insert, // INSERT
        Upsert, // INSERT ... ON CONFLICT (key) DO UPDATE, or DO NOTHING if `updated` is empty
        Update, // UPDATE by key
        Delete, // DELETE by key
    };
    Kind kind;
    // These take the row's value, as with OVERRIDING SYSTEM VALUE. The rest get their defaults.
    Columns filled{};
    // What is set in a row that exists, to what it would be in a new one.
    Columns updated{};
    // Filled columns that SQL cannot update. It is an error if an existing row differs in them.
    Columns immutable{};
    // For an Update, what to do with a row whose key is not there. Such rows are written singly.
    const Write *fallback = nullptr;
    // For an Update, whether such a row is an error instead.
    bool needs_row = false;
    // An existing row is left alone if its value in this column is higher than the new one.
    AttrNumber version = InvalidAttrNumber;
    // An Upsert leaves an existing row alone unless this column marks it as deleted.
    AttrNumber only_if_marked = InvalidAttrNumber;
};

// Lives for one attempt at part of a batch, within one subtransaction, and is used as the plan's
// role. After it throws it writes no more, and the subtransaction is rolled back.
class Writer {
public:
    virtual ~Writer() = default;
    // No two rows have equal keys. The effect is that of one statement for each row, in order, and
    // the next call sees it. For an Update with a fallback or with needs_row, it returns how many
    // of the keys were there.
    virtual size_t write(const Write &write, std::span<const Row> rows) = 0;
    // After write() has thrown: the row that it had reached, if it can tell.
    virtual Row row_in_hand() const { return {}; }
    // After the last write, on success.
    virtual void finish() {}
};

} // namespace datahub::sync
