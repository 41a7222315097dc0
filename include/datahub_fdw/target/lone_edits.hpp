// The edits whose statements depend on what the table holds, so that each runs by itself:
//
//   - an update or delete in a table with REPLICA IDENTITY FULL;
//   - a change of key that foreign keys must see as an UPDATE, or that keeps some old values;
//   - a before image without its after image, if deleting its row cascades;
//   - a truncate.
//
// An update never runs an ON DELETE action. Where it would, the error has the SQLSTATE
// ERRCODE_TRIGGERED_ACTION_EXCEPTION.
#pragma once

#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/target/probes.hpp"
#include "datahub_fdw/target/sql_writer.hpp"
#include "datahub_fdw/target/target_writer.hpp"

namespace datahub::sync {

// It lives and is used as a Writer is. All earlier steps of the table must have been written.
class LoneEdits {
public:
    LoneEdits(WritePolicy &policy, TargetWriter &writer)
        : policy_(policy), plan_(policy.plan()), writer_(writer)
    {
    }

    void apply(const Edit &edit);
    // `scratch` is any row of the target.
    void truncate(const Row &scratch, TimestampTz time);

private:
    void apply_by_image(const Edit &edit);
    bool update_by_image(const Edit &edit);
    void change_key(const Edit &edit);
    bool update_key(const Edit &edit);
    Oid table_affected_by_removal(const Edit &edit);
    pg::Error action_would_run(Oid table, const char *cause, const char *way_on) const;
    void remove(const Edit &edit);
    std::optional<Oid> fetch(const Row &key, const Columns &columns = {}, const Row &into = {},
                             const Write *write = nullptr);
    bool write_by_image(const Write &write, const Edit &edit);
    uint64 run(std::optional<Prepared> &statement, const std::function<std::string()> &text,
               const Row &row, const Row &before);

    WritePolicy &policy_;
    const TablePlan &plan_;
    TargetWriter &writer_;
    const Write delete_{Write::Kind::Delete};
    std::map<const Write *, std::optional<Prepared>> writes_;
    std::map<std::pair<Columns, const Write *>, std::optional<Prepared>> fetches_;
    std::optional<DeleteActions> actions_; // read at the first need
    pg::ScratchMemory scratch_;
    SPITupleTable *result_ = nullptr; // of the last statement
};

} // namespace datahub::sync
