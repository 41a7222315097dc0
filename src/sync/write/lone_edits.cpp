#include "datahub_fdw/sync/write/lone_edits.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/sync/catalog/warnings.hpp"
#include "datahub_fdw/sync/write/citus.hpp"
#include "datahub_fdw/sync/write/statements.hpp"

extern "C" {
#include "access/htup_details.h"
#include "funcapi.h"
#include "utils/datum.h"
}

namespace datahub::sync {

void LoneEdits::apply(const Edit &edit)
{
    Assert(edit.before);
    if (citus_is_installed())
        await_citus_commits(plan_.target);
    if (const Step write{policy_.writes_without(edit.absent).for_insert, edit.after}; edit.after)
        writer_.make_partitions_for({&write, 1});
    if (plan_.finds_rows_by_image()) {
        apply_by_image(edit);
    } else if (edit.after) {
        change_key(edit);
    } else {
        if (fetch(edit.before))
            warn_of_cascade("a before image whose after image did not follow");
        remove(edit);
    }
}

void LoneEdits::apply_by_image(const Edit &edit)
{
    if (edit.after
            ? update_by_image(edit)
            : plan_.properties.on_delete == OnDelete::Ignore || write_by_image(delete_, edit))
        return;
    warn_once("no match",
              pg::Error(ERRCODE_WARNING,
                        fmt::format("an update or delete matched no row of {}, and was passed over",
                                    plan_.target.name()))
                  .detail("The table has no key, so a row must equal the whole before image.")
                  .hint("The table differs from its original. Load it again, or give it a key."));
}

// Returns whether there was a row.
bool LoneEdits::update_by_image(const Edit &edit)
{
    const Write &update = policy_.writes_without(edit.absent).update;
    if (!policy_.is_distributed())
        return update.updated.empty() || write_by_image(update, edit);

    // Citus cannot update the column by which it distributes.
    if (!write_by_image(delete_, edit))
        return false;
    for (const AttrNumber column : edit.absent) {
        edit.after.values[column - 1] = edit.before.values[column - 1];
        edit.after.nulls[column - 1] = edit.before.nulls[column - 1];
    }
    writer_.write(*policy_.writes_without({}).for_insert, {&edit.after, 1});
    return true;
}

void LoneEdits::change_key(const Edit &edit)
{
    const WritePolicy::Writes &writes = policy_.writes_without(edit.absent);
    if (policy_.updates_keys() && !fetch(edit.after)) {
        const std::optional<Oid> partition = fetch(edit.before);
        if (partition && write_by_image(writes.rekey, edit)) {
            if (*partition != InvalidOid && fetch(edit.after) != partition)
                warn_of_cascade("a change of key that moves a row to another partition");
            return;
        }
    }

    const bool was_there = fetch(edit.before, edit.absent, edit.after).has_value();
    if (!was_there && edit.keeps_values()) {
        // The new key may be there already, as after an initial load.
        if (writes.for_update != nullptr)
            writer_.write(*writes.for_update, {&edit.after, 1});
        return;
    }
    remove(edit);
    if (was_there && policy_.deletes_cascade() && !fetch(edit.before))
        warn_of_cascade("a change of key that could not be an UPDATE");
    writer_.write(*policy_.writes_without({}).for_insert, {&edit.after, 1});
}

void LoneEdits::remove(const Edit &edit)
{
    if (const std::optional<Step> step = policy_.removal(edit))
        writer_.write(*step->write, {&step->row, 1});
}

void LoneEdits::truncate(const Row &scratch, TimestampTz time)
{
    if (plan_.properties.on_delete == OnDelete::Ignore)
        return;
    if (citus_is_installed())
        await_citus_commits(plan_.target);
    std::fill_n(scratch.nulls, plan_.target.descriptor()->natts, true);
    if (plan_.properties.on_delete == OnDelete::Mark)
        policy_.set_mark(scratch, time);
    std::optional<Prepared> statement;
    run(
        statement, [&] { return truncate_statement(plan_.target, plan_.deleted_column); }, scratch,
        scratch);
}

// Locks the row that has the key, if there is one, and copies `columns` of it. The result is the
// row's partition where foreign keys can tell that it moved, and otherwise InvalidOid.
std::optional<Oid> LoneEdits::fetch(const Row &key, const Columns &columns, const Row &into)
{
    if (run(
            fetches_[columns], [&] { return fetch_statement(plan_.target, columns); }, key, key) ==
        0)
        return std::nullopt;

    return pg::call([&] {
        HeapTuple tuple = result_->vals[0];
        TupleDesc layout = result_->tupdesc;
        bool isnull = false;
        const Oid partition = DatumGetObjectId(SPI_getbinval(tuple, layout, 1, &isnull));
        int place = 1;
        for (const AttrNumber number : columns) {
            const Form_pg_attribute form = plan_.target.column(number);
            Datum value = SPI_getbinval(tuple, layout, ++place, &isnull);
            // A value that is stored out of line goes with its row.
            if (!isnull)
                value = form->attlen == -1 ? PointerGetDatum(PG_DETOAST_DATUM_COPY(value))
                                           : datumCopy(value, form->attbyval, form->attlen);
            into.values[number - 1] = value;
            into.nulls[number - 1] = isnull;
        }
        return partition;
    });
}

bool LoneEdits::write_by_image(const Write &write, const Edit &edit)
{
    const auto text = [&] { return write_by_image_statement(plan_.target, write, plan_.compared); };
    return run(writes_[&write], text, edit.after ? edit.after : edit.before, edit.before) > 0;
}

// Returns how many rows the statement processed.
uint64 LoneEdits::run(std::optional<Prepared> &statement, const std::function<std::string()> &text,
                      const Row &row, const Row &before)
{
    scratch_.reset();
    const pg::UseMemory use(scratch_.get());
    TupleDesc layout = plan_.target.descriptor();
    if (!statement)
        statement.emplace(text(), std::vector<Oid>(2, layout->tdtypeid), 0);
    return pg::call([&] {
        Datum rows[] = {HeapTupleGetDatum(heap_form_tuple(layout, row.values, row.nulls)),
                        HeapTupleGetDatum(heap_form_tuple(layout, before.values, before.nulls))};
        SPI_freetuptable(std::exchange(result_, nullptr));
        const uint64 processed = statement->run(rows);
        result_ = SPI_tuptable;
        return processed;
    });
}

void LoneEdits::warn_once(const char *subject, const pg::Error &warning)
{
    if (warned_.insert(subject).second)
        warn(plan_.config.sync.id, fmt::format("{} {}", subject, plan_.target.name()), warning);
}

void LoneEdits::warn_of_cascade(const char *cause)
{
    if (!policy_.deletes_cascade())
        return;
    warn_once(cause,
              pg::Error(ERRCODE_WARNING,
                        fmt::format("{} was applied as a delete from {}, so ON DELETE actions ran",
                                    cause, plan_.target.name()))
                  .hint(fmt::format("Compare the tables that refer to it with their originals. To "
                                    "have foreign keys neither checked nor cascaded, which needs "
                                    "the right to set session_replication_role: {}",
                                    plan_.set_command("apply_as", "replica"))));
}

} // namespace datahub::sync
