// The edits whose statements depend on what the table holds, so that each runs by itself:
//
//   - an update or delete in a table with REPLICA IDENTITY FULL;
//   - a change of key that foreign keys must see as an UPDATE, or that keeps some old values;
//   - a before image without its after image, if deleting its row cascades;
//   - a truncate.
#pragma once

#include <set>

#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/sync/write/prepared.hpp"
#include "datahub_fdw/sync/write/target_writer.hpp"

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
    void remove(const Edit &edit);
    std::optional<Oid> fetch(const Row &key, const Columns &columns = {}, const Row &into = {});
    bool write_by_image(const Write &write, const Edit &edit);
    uint64 run(std::optional<Prepared> &statement, const std::function<std::string()> &text,
               const Row &row, const Row &before);
    void warn_once(const char *subject, const pg::Error &warning);
    void warn_of_cascade(const char *cause);

    WritePolicy &policy_;
    const TablePlan &plan_;
    TargetWriter &writer_;
    const Write delete_{Write::Kind::Delete};
    std::map<const Write *, std::optional<Prepared>> writes_;
    std::map<Columns, std::optional<Prepared>> fetches_;
    std::set<std::string> warned_;
    pg::ScratchMemory scratch_;
    SPITupleTable *result_ = nullptr; // of the last statement
};

} // namespace datahub::sync
