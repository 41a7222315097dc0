#include "datahub_fdw/sync/apply/applier.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/apply/write_order.hpp"

extern "C" {
#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/snapmgr.h"
}

namespace datahub::sync {
namespace {

// For the arrays of the rows that are sorted together; their values are bounded by the batch.
constexpr size_t row_memory = 32 << 20;
// Appends need no sorting, so they go in sets that stay in the processor's cache.
constexpr size_t appended_at_once = 1000;
// After a failure, another may be near, and all that is written before it is written in vain.
constexpr size_t shortest_span = 16;

bool in_class(const pg::Error &error, std::initializer_list<int> classes)
{
    return std::ranges::count(classes, ERRCODE_TO_CATEGORY(error.sqlstate())) > 0;
}

// Such an error says nothing about the rows, and trying fewer would only repeat it.
bool is_environmental(const pg::Error &error)
{
    return in_class(error, {ERRCODE_CONNECTION_EXCEPTION, ERRCODE_INVALID_TRANSACTION_STATE,
                            ERRCODE_TRANSACTION_ROLLBACK, ERRCODE_INSUFFICIENT_RESOURCES,
                            ERRCODE_OPERATOR_INTERVENTION, ERRCODE_SYSTEM_ERROR}) ||
           error.sqlstate() == ERRCODE_LOCK_NOT_AVAILABLE;
}

// It has the SQLSTATE of a failed CHECK. From another node, only its text comes along.
bool is_missing_partition(const pg::Error &error)
{
    return error.sqlstate() == ERRCODE_CHECK_VIOLATION &&
           (error.raised_in() == "ExecFindPartition" ||
            error.message().starts_with("no partition of relation"));
}

bool is_about_values(const pg::Error &error)
{
    switch (error.sqlstate()) {
    case ERRCODE_FOREIGN_KEY_VIOLATION:
    case ERRCODE_RESTRICT_VIOLATION:
    case ERRCODE_SEQUENCE_GENERATOR_LIMIT_EXCEEDED:
    case ERRCODE_STATEMENT_TOO_COMPLEX:
        return false;
    default:
        return !is_missing_partition(error) &&
               in_class(error, {ERRCODE_DATA_EXCEPTION, ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION,
                                ERRCODE_PROGRAM_LIMIT_EXCEEDED, ERRCODE_PLPGSQL_ERROR});
    }
}

// As when an integer column has outgrown its sequence: any record would fail so.
bool a_default_fails(const Setup &setup, const pg::Error &error)
{
    if (in_class(error, {ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION}))
        return false;
    const std::optional<pg::Error> again = pg::attempt([&] {
        for (const AttrNumber column : setup.target.columns()) {
            if (setup.is_filled(column) || setup.target.column(column)->attgenerated != '\0')
                continue;
            pg::call([&] {
                auto *value =
                    reinterpret_cast<Expr *>(build_column_default(setup.target.relation(), column));
                bool isnull = false;
                if (value != nullptr)
                    ExecEvalExpr(ExecInitExpr(expression_planner(value), nullptr),
                                 CreateStandaloneExprContext(), &isnull);
            });
        }
    });
    return again && again->sqlstate() == error.sqlstate();
}

bool expressions_may_run_queries(const Setup &setup)
{
    auto may = [](Expr *expression) {
        return expression != nullptr &&
               pg::call([&] { return may_run_queries(reinterpret_cast<Node *>(expression)); });
    };
    return may(setup.filter) || std::ranges::any_of(setup.fills, may, &Fill::expression);
}

} // namespace

std::string Failure::summary() const
{
    return (column.empty() ? "" : "column " + pg::quoted(column) + ": ") + error.message() +
           (error.detail().empty() ? "" : "\n" + error.detail());
}

Applier::Applier(const Setup &setup, const client::Topic &topic)
    : setup_(setup), applying_(setup.sync.id), builder_(setup, topic),
      table_(setup.target, setup.shape),
      expressions_see_target_(expressions_may_run_queries(setup)),
      longest_span_(row_memory / (setup.target.descriptor()->natts * 2 * sizeof(Datum))),
      span_(longest_span_)
{
}

// A subtransaction for each row would be slow, so a whole span is tried. If it fails, it is cut
// before the change that did not convert, or else in half, until one change fails alone.
size_t Applier::apply(std::span<const Change> changes,
                      const std::function<bool(const Failure &)> &on_failure)
{
    size_t done = 0;
    size_t clean_from = 0;
    size_t suspects_begin = 0; // while done < suspects_end, one of these changes is known to fail
    size_t suspects_end = 0;
    while (done < changes.size()) {
        size_t end = std::min(changes.size(), done + span_);
        if (done < suspects_begin)
            end = suspects_begin;
        else if (done < suspects_end)
            end = done + std::max<size_t>(1, (suspects_end - done) / 2);

        builder_.forget_place();
        std::optional<pg::Error> error =
            pg::attempt([&] { write(changes.subspan(done, end - done)); });
        if (!error) {
            if (done >= suspects_end)
                span_ = std::min(longest_span_, span_ * 2);
            done = end;
        } else if (is_environmental(*error)) {
            throw pg::Error(*error);
        } else if (end - done > 1) {
            const Change *culprit = builder_.place().change;
            suspects_begin = culprit != nullptr ? culprit - changes.data() : done;
            suspects_end = culprit != nullptr ? suspects_begin + 1 : end;
        } else if (on_failure(describe(changes[done], std::move(*error)))) {
            span_ = std::clamp((done - clean_from) / 4, shortest_span, longest_span_);
            suspects_end = clean_from = ++done;
        } else {
            break;
        }
    }
    return done;
}

void Applier::write(std::span<const Change> changes)
{
    const pg::ScratchMemory writer_memory;
    const pg::UseMemory use_writer_memory(writer_memory.get());
    // A single change goes through SQL, so that it is always SQL that rejects one.
    std::unique_ptr<Writer> writer;
    const bool defaults_make_key = setup_.keyed() && !setup_.key_is_filled();
    const bool real_updates =
        table_.needs_real_updates() &&
        std::ranges::any_of(changes, [](const Change &change) { return change.records() == 2; });
    if (direct_write_enabled && changes.size() > 1 && !defaults_make_key && !real_updates)
        writer = make_direct_writer(setup_.target, setup_.shape);
    if (!writer)
        writer = make_sql_writer(setup_.target, setup_.shape);

    pg::ScratchMemory rows;
    std::vector<Edit> edits;
    size_t at_once = setup_.key_is_filled() ? changes.size() : appended_at_once;
    if (expressions_see_target_)
        at_once = 1;
    for (size_t i = 0; i < changes.size(); i += at_once) {
        rows.reset();
        edits.clear();
        const pg::UseMemory use_rows(rows.get());
        pg::call([] {
            CommandCounterIncrement();
            PushActiveSnapshot(GetTransactionSnapshot());
        });
        builder_.build(changes.subspan(i, std::min(at_once, changes.size() - i)), edits);
        pg::call([] { PopActiveSnapshot(); });
        write_edits(edits, setup_, table_, *writer);
    }
    writer->finish();
}

Failure Applier::describe(const Change &change, pg::Error error) const
{
    const RowBuilder::Place &place = builder_.place();
    if (place.change == nullptr) {
        const bool bad_record = is_about_values(error) && !a_default_fails(setup_, error);
        return {change, change.last(), "", std::move(error), bad_record};
    }

    std::string column;
    if (place.input != nullptr)
        column = place.input->name;
    else if (place.column != InvalidAttrNumber)
        column = setup_.target.column_name(place.column);
    // Some input functions report bad text in these ways too.
    const bool bad_record =
        is_about_values(error) ||
        (!place.in_expression && (error.sqlstate() == ERRCODE_SYNTAX_ERROR ||
                                  error.sqlstate() == ERRCODE_STATEMENT_TOO_COMPLEX));
    return {change, place.entry, std::move(column), std::move(error), bad_record};
}

void check_constraints_at_once()
{
    pg::call([] { AfterTriggerSetState(makeNode(ConstraintsSetStmt)); });
}

} // namespace datahub::sync
