// How a sync's changes go into one table. PlanCache keeps it until something that it rests on
// changes, so it holds nothing that ends with a transaction.
#pragma once

#include "datahub_fdw/sync/plan/column_matching.hpp"
#include "datahub_fdw/sync/plan/table_traits.hpp"

namespace datahub::sync {

struct TablePlan {
    // Locks the target, and throws any mistake in the columns. Needs as_sync().
    TablePlan(const SyncConfig &config, Oid target);
    TablePlan(const TablePlan &) = delete;
    TablePlan &operator=(const TablePlan &) = delete;

    // Further checks. A sync runs only after both.
    void check_key() const;
    void check_privileges() const;

    bool keyed() const { return !target.key().empty(); }
    // In mode none the key need not be filled: a serial column may make it.
    bool key_is_filled() const;
    // Whether the column fills one of the target, is a control field, or is used in an expression.
    bool reads(const SourceColumn &column) const;
    // The columns that a write of the filled ones sets in a row that exists.
    Columns overwritten() const;

    // Runs body as `role`. All that writes to the table or plans its expressions goes through it.
    void as_writer(const std::function<void()> &body) const;

    const SyncConfig &config;
    const Properties &properties;
    const Target target;
    const Oid role;
    Expr *filter = nullptr;
    std::vector<ColumnSource> sources; // in the order of the target's columns
    Columns filled;                    // the columns that have a source
    TableTraits traits;
};

// Also throws the mistakes in sync_mode that only the topic's fields can show.
std::unique_ptr<Decoder> open_decoder(const SyncConfig &config, const client::Topic &topic);

} // namespace datahub::sync
