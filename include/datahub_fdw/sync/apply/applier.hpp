// Applies changes to the target as a set, and singles out those that fail.
#pragma once

#include "datahub_fdw/sync/apply/row_builder.hpp"
#include "datahub_fdw/sync/plan/reordering.hpp"

namespace datahub::sync {

// A change that fails when it is applied alone.
struct Failure {
    const Change &change;
    Entry entry;        // the record to name
    std::string column; // if known, and the error does not say
    pg::Error error;
    bool bad_record; // its own values are at fault

    // The error, with the column but not the record.
    std::string summary() const;
};

class Applier {
public:
    Applier(const Setup &setup, const client::Topic &topic);

    // Applies the changes in order. One that fails leaves no trace and goes to on_failure, which
    // says whether to go on past it. Returns how many changes are behind.
    // Throws errors that have nothing to do with a row, such as a deadlock or a full disk.
    size_t apply(std::span<const Change> changes,
                 const std::function<bool(const Failure &)> &on_failure);

    const OperationReader &operations() const { return builder_.operations(); }

private:
    void write(std::span<const Change> changes);
    Failure describe(const Change &change, pg::Error error) const;

    const Setup &setup_;
    const Applying applying_;
    RowBuilder builder_;
    TableLeeway table_;
    bool expressions_see_target_;
    size_t longest_span_;
    size_t span_;
};

// Makes deferred constraints fail with the row that breaks them. Only for a transaction of our own.
void check_constraints_at_once();

} // namespace datahub::sync
