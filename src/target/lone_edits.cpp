#include "datahub_fdw/target/lone_edits.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/target/sql_writer.hpp"
#include "datahub_fdw/target/statements.hpp"

extern "C" {
#include "access/htup_details.h"
#include "funcapi.h"
#include "utils/datum.h"
}

namespace datahub::sync {
namespace {

constexpr const char *move_referrers =
    "Give the row its new key yourself, or let the rows that refer to it refer to the new one.";

} // namespace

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
        if (const Oid table = table_affected_by_removal(edit); table != InvalidOid)
            throw action_would_run(table, "a before image without its after image",
                                   "The sync goes on by itself when the after image is published. "
                                   "If the update changed the key, make that change yourself.");
        remove(edit);
    }
}

void LoneEdits::apply_by_image(const Edit &edit)
{
    if (edit.after
            ? update_by_image(edit)
            : plan_.properties.on_delete == OnDelete::Ignore || write_by_image(delete_, edit))
        return;
    // A trigger or a rule has kept the row from changing.
    const CmdType command = edit.after && !policy_.is_distributed() ? CMD_UPDATE : CMD_DELETE;
    if (reaches_equal_row(plan_, command, edit.before))
        return;
    refuse_any_hidden_row(plan_, command);
    // Only an empty table is sure to hold no other version of the row, unless a dead letter does.
    if (!edit.after && !plan_.properties.dead_letter && is_empty(plan_))
        return;
    throw pg::Error(ERRCODE_NO_DATA_FOUND,
                    fmt::format("the {} matches no row of {}", edit.after ? "update" : "delete",
                                plan_.target.name()))
        .detail("The table has no key, so a row must equal the whole before image.")
        .hint("The table differs from its original. Load it again, or give it a key.");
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
    if (policy_.updates_keys() && !fetch(edit.after) && update_key(edit))
        return;

    if (!fetch(edit.before, edit.absent, edit.after) && edit.keeps_values()) {
        // The new key may be there already, as after an initial load.
        if (const Write *update = policy_.writes_without(edit.absent).for_update)
            writer_.write(*update, {&edit.after, 1});
        return;
    }
    if (const Oid table = table_affected_by_removal(edit); table != InvalidOid)
        throw action_would_run(table, "a change of key that cannot be an UPDATE", move_referrers);
    remove(edit);
    writer_.write(*policy_.writes_without({}).for_insert, {&edit.after, 1});
}

// Returns whether it changed a row.
bool LoneEdits::update_key(const Edit &edit)
{
    const std::optional<Oid> partition = fetch(edit.before);
    if (!partition)
        return false;
    const Oid table = *partition != InvalidOid ? table_affected_by_removal(edit) : InvalidOid;
    if (!write_by_image(policy_.writes_without(edit.absent).rekey, edit))
        return false;
    if (table != InvalidOid && fetch(edit.after) != partition)
        throw action_would_run(table, "a change of key that moves a row to another partition",
                               move_referrers);
    return true;
}

// A table in which remove() would run an ON DELETE action, or InvalidOid. It locks the row, so that
// no other comes to refer to it.
Oid LoneEdits::table_affected_by_removal(const Edit &edit)
{
    if (!policy_.deletes_cascade())
        return InvalidOid;
    if (!actions_)
        actions_.emplace(plan_.target);
    const pg::ScratchMemory memory;
    const pg::UseMemory use(memory.get());
    const size_t width = plan_.target.descriptor()->natts;
    const Row stored = pg::call([&] {
        return Row{static_cast<Datum *>(palloc0(width * sizeof(Datum))),
                   static_cast<bool *>(palloc0(width))};
    });
    const Step removal = policy_.removal(edit).value();
    return fetch(removal.row, actions_->columns(), stored, removal.write)
               ? actions_->affected_table(stored)
               : InvalidOid;
}

pg::Error LoneEdits::action_would_run(Oid table, const char *cause, const char *way_on) const
{
    return pg::Error(ERRCODE_TRIGGERED_ACTION_EXCEPTION,
                     fmt::format("{} would run an ON DELETE action on {}", cause,
                                 pg::qualified_name(table)))
        .detail(fmt::format("It would delete a row of {} that upstream only updated.",
                            plan_.target.name()))
        .hint(fmt::format("{}\nTo have foreign keys neither checked nor cascaded, which needs the "
                          "right to set session_replication_role: {}",
                          way_on, plan_.set_command("apply_as", "replica")));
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
    refuse_any_hidden_row(plan_,
                          plan_.deleted_column == InvalidAttrNumber ? CMD_DELETE : CMD_UPDATE);
}

// Locks the row that has the key, if there is one that `write` would change, and copies `columns`
// of it. The result is its partition where foreign keys can tell that it moved, or else InvalidOid.
std::optional<Oid> LoneEdits::fetch(const Row &key, const Columns &columns, const Row &into,
                                    const Write *write)
{
    const auto text = [&] { return fetch_statement(plan_.target, columns, write); };
    if (run(fetches_[{columns, write}], text, key, key) == 0) {
        refuse_hidden_rows(plan_, CMD_UPDATE, {&key, 1});
        return std::nullopt;
    }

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

} // namespace datahub::sync
