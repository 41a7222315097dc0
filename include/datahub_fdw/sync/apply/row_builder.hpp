// From records to rows of the target: conversion, `filter` and `mapping`.
#pragma once

#include "datahub_fdw/client/array.hpp"
#include "datahub_fdw/convert/column_reader.hpp"
#include "datahub_fdw/convert/prefetcher.hpp"
#include "datahub_fdw/sync/order/change.hpp"
#include "datahub_fdw/sync/plan/setup.hpp"

extern "C" {
#include "nodes/execnodes.h"
}

namespace datahub::sync {

// A change in the target's terms.
struct Edit {
    enum class Kind : uint8_t {
        Write,
        Delete,
        Before, // a delete that the next Edit, an After, may turn into an update
        After,
    };
    Kind kind;
    Row row;
};

// Lives within a transaction, in the memory context that was current when it was made.
class RowBuilder {
public:
    // Throws the set-up mistakes that only the topic can show.
    RowBuilder(const Setup &setup, const client::Topic &topic);
    RowBuilder(const RowBuilder &) = delete;
    RowBuilder &operator=(const RowBuilder &) = delete;

    // Appends the edits. Their rows last until the next call, with values in CurrentMemoryContext.
    void build(std::span<const Change> changes, std::vector<Edit> &edits);

    // After build() has thrown, where it was.
    struct Place {
        const Change *change = nullptr;
        Entry entry;
        AttrNumber column = InvalidAttrNumber; // of the target
        const SourceColumn *input = nullptr;
        bool in_expression = false; // as against converting a value
    };
    const Place &place() const { return place_; }
    void forget_place() { place_ = {}; }

    const OperationReader &operations() const { return operations_; }
    // The fields from which the key is made.
    const std::vector<size_t> &key_fields() const { return key_fields_; }

private:
    // A source column that an expression reads.
    struct Input {
        const SourceColumn *column;
        convert::ColumnReader reader;
        bool loaded; // from the current record
    };
    struct Computation {
        ExprState *state = nullptr;
        std::vector<size_t> inputs;
    };
    struct Output {
        AttrNumber column;
        std::optional<convert::ColumnReader> reader; // or else
        Computation computation;
    };

    size_t row_words() const;
    std::vector<size_t> fields_read() const;
    Output bind(const Fill &fill, const client::Topic &topic);
    Computation compile(Expr *expression, const client::Topic &topic);

    // These run inside pg::call.
    void build_change(const Change &change, std::vector<Edit> &edits);
    // Makes the record the current one, and says whether it passes the filter.
    bool turn_to(const Entry &entry, bool is_delete);
    Row make_row(const std::vector<Output> &outputs);
    Datum evaluate(const Computation &computation, bool *isnull);

    const Setup &setup_;
    OperationReader operations_;
    std::vector<Input> inputs_;
    std::vector<Output> outputs_;
    std::vector<Output> key_outputs_;
    std::vector<size_t> key_fields_;
    convert::Prefetcher prefetcher_;
    client::Array<Datum> rows_; // recycled between batches, where palloc would fault in new pages
    Computation filter_;
    ExprContext *context_;
    bool context_is_used_ = false;
    Place place_;
};

} // namespace datahub::sync
