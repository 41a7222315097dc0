// Applies changes as a set, and singles out those that fail.
//
// A subtransaction for each change would be slow, so a whole span is tried at once. If that fails
// while a row is being made or written directly, there is a suspect. With a bad change 5 among 8:
//
//     [1..8] fails, [1..4] is applied, [5] fails alone, [6..8] is applied
//
// With no suspect, as after an SQL statement, the span is halved until one change fails alone.
#pragma once

#include "datahub_fdw/replay/attempt.hpp"

namespace datahub::sync {

// A change that fails when it is applied alone.
struct Failure {
    const Unit &change;
    Entry entry;        // the record to name
    std::string table;  // in a mirror, if known
    std::string column; // if known, and the error does not say
    pg::Error error;
    bool bad_record; // its own values are at fault

    // The error, with the table and column but not the record.
    std::string summary() const;
};

class Applier {
public:
    Applier(Router &router, Pace &pace, LaterChanges &later)
        : router_(router), pace_(pace), later_(later), applying_(router.config().sync.id)
    {
    }

    // Applies the changes in order. One that fails leaves no trace and goes to on_failure, which
    // says whether to go on past it. It also stops when the pace wants a commit. Returns how many
    // changes are behind.
    // Throws errors that have nothing to do with a row, such as a deadlock or a full disk.
    size_t apply(std::span<const Unit> changes,
                 const std::function<bool(const Failure &)> &on_failure);
    // Has the rows of a change watched from now on, since it has become that dead letter. It may be
    // called from on_failure.
    void watch(const Unit &change, int64 letter);

private:
    Router &router_;
    Pace &pace_;
    LaterChanges &later_;
    const Applying applying_;
};

} // namespace datahub::sync
