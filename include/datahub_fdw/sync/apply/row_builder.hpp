// From images to rows of the target: conversion, `filter` and `mapping`.
#pragma once

#include "datahub_fdw/client/array.hpp"
#include "datahub_fdw/client/prefetcher.hpp"
#include "datahub_fdw/convert/column_reader.hpp"
#include "datahub_fdw/sync/plan/table_plan.hpp"

extern "C" {
#include "nodes/execnodes.h"
}

namespace datahub::sync {

// Room for the arrays of rows. Its blocks are recycled, where palloc would fault in new pages.
class RowArena {
public:
    Row new_row(size_t width);
    size_t bytes() const { return bytes_; }
    void clear() { *this = {}; }

private:
    std::vector<client::Array<Datum>> blocks_;
    size_t bytes_ = 0;
};

// What a builder is working on, so that an error can say where it arose.
struct BuildPlace {
    Entry entry;
    const Event *event = nullptr;
    Image image;
    const char *column = nullptr;
    bool in_expression = false; // as against converting a value
};

// Lives within a transaction, in the memory context that was current when it was made.
class RowBuilder {
public:
    // Throws the set-up mistakes that only the topic can show.
    RowBuilder(const TablePlan &plan, const client::Topic &topic);
    RowBuilder(const RowBuilder &) = delete;
    RowBuilder &operator=(const RowBuilder &) = delete;

    // These two run inside pg::call. The first makes the place's image the current one, and says
    // whether it passes the filter. The second puts its values in CurrentMemoryContext.
    enum class Side { Before, After };
    bool turn_to(BuildPlace &place, Side side);
    Row make_row(Side side, RowArena &arena);

    // The fields from which the key is made.
    const std::vector<size_t> &key_fields() const { return key_fields_; }

private:
    // A source column that an expression reads.
    struct Input {
        const SourceColumn *column;
        convert::ColumnReader reader;
        bool loaded; // from the current image
    };
    struct Computation {
        ExprState *state = nullptr;
        std::vector<size_t> inputs;
        Oid role = InvalidOid;
    };
    // A column's value is read, or else computed and then perhaps cast by another role.
    struct Output {
        AttrNumber column;
        const char *name;
        std::optional<convert::ColumnReader> reader{};
        Oid reader_role = InvalidOid; // if it is not the sync's owner
        Computation computation{};
        Computation cast{};
        const SourceColumn *cast_key = nullptr; // if a cast of that column may change a key
    };

    Output bind(const ColumnSource &source);
    void bind_expression(Expr *value, Output &output);
    void watch_as_key(const ColumnSource &source, Output &output);
    Oid role_to_evaluate(Expr *expression) const;
    Computation compile(Expr *expression, Oid role);
    std::vector<size_t> fields_of(const Output &output) const;

    Datum compute(const Output &output, bool *isnull);
    Datum evaluate(const Computation &computation, bool *isnull);
    template <class Body>
    Datum as_role(Oid role, Body body) const;

    const TablePlan &plan_;
    const client::Topic &topic_;
    const Source &source_;
    const Oid source_role_;
    std::vector<Input> inputs_;
    std::vector<Output> outputs_;
    std::vector<Output> key_outputs_;
    std::vector<size_t> key_fields_;
    client::Prefetcher prefetcher_;
    Computation filter_;
    ExprContext *context_;
    bool context_is_used_ = false;
    BuildPlace *place_ = nullptr;
    client::Record record_; // the current one, with the cells of the current image
};

} // namespace datahub::sync
