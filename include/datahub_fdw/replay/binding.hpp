// From an image of an event to a row of the target.
#pragma once

#include "datahub_fdw/client/array.hpp"
#include "datahub_fdw/client/prefetcher.hpp"
#include "datahub_fdw/replay/columns.hpp"
#include "datahub_fdw/replay/evaluator.hpp"
#include "datahub_fdw/stream/page.hpp"

namespace datahub::sync {

// Room for the arrays of rows. Its blocks are recycled, where palloc would fault in new pages.
class RowArena {
public:
    Row new_row(size_t width, const Unit *origin);
    static const Unit *origin_of(const Row &row);
    size_t bytes() const { return bytes_; }
    void clear() { *this = {}; }

private:
    std::vector<client::Array<Datum>> blocks_;
    size_t bytes_ = 0;
};

// Lives within a transaction, in the memory context that was current when it was made.
class RowBuilder {
public:
    // It serves the events of `table`, which must outlive it. In a flat format any table will do.
    // Throws the set-up mistakes that only the topic can show.
    RowBuilder(const TablePlan &plan, const client::Topic &topic, const SourceTable &table);
    RowBuilder(const RowBuilder &) = delete;
    RowBuilder &operator=(const RowBuilder &) = delete;

    // These two run inside pg::call. The first makes the place's image the current one, and says
    // whether it passes the filter. The second puts its values in CurrentMemoryContext, and adds to
    // `absent` the filled columns that an after image has no value for.
    enum class Side { Before, After };
    bool turn_to(BuildPlace &place, Side side);
    void fill_row(Side side, const Row &row, Columns &absent);
    // Takes the place of both, but converts only the key and perhaps the version, and has no
    // filter.
    void fill_key(BuildPlace &place, Side side, bool with_version, const Row &row);
    // Whether the event is an insert that leaves its key to a default such as nextval().
    bool generates_key(const Event &event) const;

    // The fields from which the key is made.
    const std::vector<size_t> &key_fields() const { return key_fields_; }
    // The members that fill no column.
    const std::vector<size_t> &unmatched() const { return members_.unmatched; }

private:
    struct MemberInput {
        size_t index;
        value::Converter reader;
    };
    // A column's value is read from a field or a member, or else computed and then perhaps cast by
    // another role.
    struct Output {
        AttrNumber column;
        const char *name;
        bool is_key;
        bool is_kept_on_null;
        std::optional<ColumnReader> reader{};
        std::vector<MemberInput> members{}; // several if their names differ only in case
        Oid reader_role = InvalidOid;       // if it is not the sync's owner
        Computation computation{};
        Computation cast{};
        const SourceColumn *cast_key = nullptr; // if a cast of that column may change a key
        Computation key_default{};
        bool default_is_volatile = false;
    };

    Output bind(const ColumnSource &source);
    void bind_column(const SourceColumn &column, Output &output);
    void bind_members(Output &output);
    void bind_expression(Expr *value, Oid set_on, Output &output);
    Oid role_to_evaluate(Expr *expression, Oid set_on) const;
    std::vector<size_t> fields_of(const Output &output) const;

    bool produce(const Output &output, bool null_is_absent, const Row &row);
    bool read_member(const Output &output, bool null_is_absent, const Row &row);
    Datum compute(const Output &output, const Computation &computation, bool *isnull);
    bool lacks(size_t member) const;
    bool lacks_members(const Computation &computation, bool needs_all) const;
    void complete_key(const Output &output, Side side, const Row &row);
    bool is_update() const;

    const TablePlan &plan_;
    const client::Topic &topic_;
    const SourceTable &table_;
    const Source &source_;
    const Oid source_role_;
    const MemberMatch members_;

    Evaluator evaluator_;
    std::vector<Output> outputs_;
    std::vector<Output> before_outputs_; // what finds a row, and its version
    std::vector<size_t> key_fields_;
    client::Prefetcher prefetcher_;
    std::vector<Computation> filter_; // the terms of its AND
    std::vector<bool> is_in_key_;     // by member: upstream or in the target

    BuildPlace *place_ = nullptr;
};

} // namespace datahub::sync
