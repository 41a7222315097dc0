// Evaluates `filter`, `mapping` and casts over one image at a time, each as its own role.
#pragma once

#include "datahub_fdw/source/column_reader.hpp"
#include "datahub_fdw/stream/page.hpp"
#include "datahub_fdw/target/plan.hpp"
#include "datahub_fdw/target/rights.hpp"

extern "C" {
#include "nodes/execnodes.h"
}

namespace datahub::sync {

// What a builder is working on, so that an error can say where it arose.
struct BuildPlace {
    Entry entry;
    const Event *event = nullptr;
    Image image;
    bool is_paired = false; // the event is one half of an update, and the other is there
    int64 max_event_time = Event::no_time; // of its change
    const char *column = nullptr;
    bool is_version = false;        // that column is version_column
    const Member *member = nullptr; // while it is being converted
    bool in_expression = false;     // as against converting a value

    // Assigning a whole new place would stall the processor on the copy, once for each row.
    void move_to(const Entry &new_entry, const Event &new_event, Image new_image, bool paired)
    {
        entry = new_entry;
        event = &new_event;
        image = new_image;
        is_paired = paired;
        column = nullptr;
        member = nullptr;
        in_expression = false;
    }
};

// When the change was made upstream, or else when it was published.
TimestampTz time_of(const Entry &entry, const Event &event);

struct Computation {
    ExprState *state = nullptr;
    Oid role = InvalidOid;
    std::vector<size_t> inputs{};
    std::vector<ChangeValue> values{};
    std::vector<size_t> members{}; // that it reads through _row
};

// Lives within a transaction, in the memory context that was current when it was made.
class Evaluator {
public:
    Evaluator(const TablePlan &plan, const client::Topic &topic, const SourceTable &table);
    Evaluator(const Evaluator &) = delete;
    Evaluator &operator=(const Evaluator &) = delete;

    Computation compile(Expr *expression, Oid role);
    // The topic's fields that it reads.
    std::vector<size_t> fields_of(const Computation &computation) const;
    void watch_as_key(const Computation &computation);
    const ValueOptions &member_options() const { return member_options_; }

    // The rest runs inside pg::call. This makes the place's image the current one.
    void turn_to(BuildPlace &place)
    {
        place_ = &place;
        record_ = place.entry.record();
        if (!table_.has_members)
            record_.cells = place.image.cells();
        if (std::exchange(context_is_used_, false))
            forget_image();
    }
    // The current record. In a flat format it has the cells of the current image.
    const client::Record &record() const { return record_; }
    // The result lasts until the next image.
    Datum evaluate(const Computation &computation, bool *isnull);
    // For a computation of a placeholder, which stands for `value`.
    Datum evaluate_on(Datum value, const Computation &computation, bool *isnull);
    // What a source column was in the last computation that read it.
    Datum value_of(const SourceColumn &column) const;

    template <class Body>
    Datum as_role(Oid role, Body body) const
    {
        if (role == InvalidOid || role == plan_.config.sync.owner)
            return body();
        Datum value = 0;
        run_as(plan_.config.sync, role, [&] { value = pg::call(body); });
        return value;
    }

private:
    // A source column that an expression reads.
    struct Input {
        const SourceColumn *column;
        ColumnReader reader;
        bool loaded; // from the current image
    };

    void forget_image();
    void load(Input &input);
    void load(ChangeValue value);

    const TablePlan &plan_;
    const client::Topic &topic_;
    const SourceTable &table_;
    const ValueOptions member_options_;
    ExprContext *const context_;
    std::vector<Input> inputs_;
    std::array<bool, change_value_count> values_loaded_{};
    bool context_is_used_ = false;

    BuildPlace *place_ = nullptr;
    client::Record record_;
};

} // namespace datahub::sync
