#include "datahub_fdw/sync/apply/row_builder.hpp"
#include "datahub_fdw/convert/key_check.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/plan/rights.hpp"

extern "C" {
#include "access/table.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
}

namespace datahub::sync {
namespace {

// Whether to convert the field straight to the target's type, bypassing the source column's. That
// is quicker and reaches more types, but must not undo what the user declared.
bool prefers_direct(const Source &source, const SourceColumn &column, const client::Topic &topic,
                    Form_pg_attribute target)
{
    if (column.type == target->atttypid)
        return column.typmod < 0 || column.typmod == target->atttypmod;
    if (column.typmod >= 0 || column.origin != Origin::Field)
        return false;
    const client::FieldType type =
        topic.schema->fields[convert::find_field(source, column, topic)].type;
    // As text, a timestamp is to look as it does in a query, and not as it does on the wire.
    const bool to_string =
        pg::call([&] { return TypeCategory(target->atttypid); }) == TYPCATEGORY_STRING;
    return column.type == natural_type(type) && (column.type == TEXTOID || !to_string);
}

Expr *column_value(const SourceColumn &column)
{
    return &pg::call([&] {
                return makeVar(1, column.attnum, column.type, column.typmod,
                               get_typcollation(column.type), 0);
            })->xpr;
}

// Stands for the caseValue of the ExprContext.
Expr *placeholder_for(Expr *value)
{
    return &pg::call([&] {
                CaseTestExpr *placeholder = makeNode(CaseTestExpr);
                placeholder->typeId = exprType(reinterpret_cast<Node *>(value));
                placeholder->typeMod = -1;
                placeholder->collation = exprCollation(reinterpret_cast<Node *>(value));
                return placeholder;
            })->xpr;
}

ExprContext *make_expression_context(Oid source)
{
    ExprContext *context = CreateStandaloneExprContext();
    Relation relation = table_open(source, NoLock);
    TupleTableSlot *slot =
        MakeSingleTupleTableSlot(CreateTupleDescCopy(RelationGetDescr(relation)), &TTSOpsVirtual);
    table_close(relation, NoLock);
    context->ecxt_scantuple = ExecStoreAllNullTuple(slot);
    return context;
}

} // namespace

// A row is its values, followed by its null flags.
Row RowArena::new_row(size_t width)
{
    constexpr size_t block_words = (1 << 20) / sizeof(Datum);
    const size_t words = width + (width + sizeof(Datum) - 1) / sizeof(Datum);
    if (blocks_.empty() || !blocks_.back().has_room(words))
        blocks_.emplace_back().reserve(bytes_ == 0 ? block_words / 8 : block_words);
    bytes_ += words * sizeof(Datum);
    Datum *values = blocks_.back().extend(words);
    return {values, reinterpret_cast<bool *>(values + width)};
}

RowBuilder::RowBuilder(const TablePlan &plan, const client::Topic &topic)
    : plan_(plan), topic_(topic), source_(plan.config.source),
      source_role_(role_for(plan.config.sync, plan.properties, source_.relid)),
      context_(pg::call([&] { return make_expression_context(source_.relid); }))
{
    std::vector<size_t> fields;
    if (plan.filter != nullptr)
        filter_ = compile(plan.filter, role_to_evaluate(plan.filter));
    for (const ColumnSource &source : plan.sources) {
        Output &output = outputs_.emplace_back(bind(source));
        if (plan.target.is_key(source.target))
            watch_as_key(source, output);
        std::ranges::copy(fields_of(output), std::back_inserter(fields));
        if (plan.target.is_key(source.target))
            std::ranges::copy(fields_of(key_outputs_.emplace_back(output)),
                              std::back_inserter(key_fields_));
    }
    prefetcher_ = client::Prefetcher(std::move(fields));
}

std::vector<size_t> RowBuilder::fields_of(const Output &output) const
{
    std::vector<size_t> fields;
    if (output.reader && output.reader->field())
        fields.push_back(*output.reader->field());
    for (const size_t input : output.computation.inputs)
        if (const auto field = inputs_[input].reader.field())
            fields.push_back(*field);
    return fields;
}

RowBuilder::Output RowBuilder::bind(const ColumnSource &source)
{
    const Form_pg_attribute target = plan_.target.column(source.target);
    Output output{source.target, NameStr(target->attname)};
    if (source.column == nullptr) {
        bind_expression(source.expression, output);
        return output;
    }

    const SourceColumn &column = *source.column;
    const auto direct =
        convert::ColumnReader::bind(source_, column, topic_, target->atttypid, target->atttypmod);
    if (!(direct && prefers_direct(source_, column, topic_, target)) &&
        convert_expression(column_value(column), target->atttypid, target->atttypmod) != nullptr) {
        bind_expression(column_value(column), output);
        return output;
    }
    if (!direct)
        throw type_mismatch(fmt::format("source column {}", pg::quoted(column.name)), column.type,
                            plan_.target, source.target);
    output.reader = direct;
    // create_target gives a table the types that the source's owner chose.
    if (!is_builtin_type(target->atttypid))
        output.reader_role =
            column.type == target->atttypid ? lesser_role(plan_.role, source_role_) : plan_.role;
    return output;
}

// The cast to a type that is not built in can run code of the target's owner, and so is a step of
// its own if the value is computed by another role.
void RowBuilder::bind_expression(Expr *value, Output &output)
{
    const Form_pg_attribute target = plan_.target.column(output.column);
    auto to_target = [&](Expr *from, Oid role) {
        run_as(plan_.config.sync, role,
               [&] { from = convert_expression(from, target->atttypid, target->atttypmod); });
        return compile(from, role);
    };
    const Oid role = IsA(value, Const) ? plan_.role : role_to_evaluate(value);
    if (role == plan_.role || is_builtin_type(target->atttypid)) {
        output.computation = to_target(value, role);
        return;
    }

    const Oid base = pg::call([&] { return getBaseType(target->atttypid); });
    if (is_builtin_type(base))
        value = convert_expression(value, base, -1);
    const Oid type = value != nullptr ? type_of(value) : InvalidOid;
    if (value == nullptr || (role != plan_.config.sync.owner && !is_builtin_type(type) &&
                             type != base && type != target->atttypid))
        throw pg::Error(ERRCODE_INSUFFICIENT_PRIVILEGE,
                        fmt::format("the cast into column {} of {} could run code of the source's "
                                    "owner as the target's owner",
                                    pg::quoted(output.name), plan_.target.name()))
            .hint(fmt::format("Declare the source's column as text. Or, if you trust both roles "
                              "with all the rights of the sync's owner: {}",
                              set_sync_property_command(plan_.config.sync, "run_as_owner", "on")));
    output.computation = compile(value, role);
    output.cast = to_target(placeholder_for(value), plan_.role);
}

void RowBuilder::watch_as_key(const ColumnSource &source, Output &output)
{
    if (output.reader)
        return output.reader->watch_as_key();
    for (const size_t input : output.computation.inputs)
        inputs_[input].reader.watch_as_key();
    output.cast_key = source.column;
}

Oid RowBuilder::role_to_evaluate(Expr *expression) const
{
    const bool reads_user_type =
        reads_column(expression, InvalidAttrNumber) ||
        std::ranges::any_of(source_.columns, [&](const SourceColumn &column) {
            return !is_builtin_type(column.type) && reads_column(expression, column.attnum);
        });
    return reads_user_type ? source_role_ : plan_.config.sync.owner;
}

RowBuilder::Computation RowBuilder::compile(Expr *expression, Oid role)
{
    Computation computation;
    computation.role = role;
    for (const SourceColumn &column : source_.columns) {
        if (!reads_column(expression, column.attnum))
            continue;
        const size_t index = std::ranges::find(inputs_, &column, &Input::column) - inputs_.begin();
        if (index == inputs_.size())
            inputs_.push_back(
                {&column, convert::ColumnReader::bind(source_, column, topic_), false});
        computation.inputs.push_back(index);
    }
    run_as(plan_.config.sync, role, [&] {
        computation.state =
            pg::call([&] { return ExecInitExpr(expression_planner(expression), nullptr); });
    });
    return computation;
}

template <class Body>
Datum RowBuilder::as_role(Oid role, Body body) const
{
    if (role == InvalidOid || role == plan_.config.sync.owner)
        return body();
    Datum value = 0;
    run_as(plan_.config.sync, role, [&] { value = pg::call(body); });
    return value;
}

bool RowBuilder::turn_to(BuildPlace &place, Side side)
{
    place_ = &place;
    place.column = nullptr;
    prefetcher_.look_past(place.entry.page->page(), place.entry.record());
    record_ = place.entry.record();
    record_.cells = place.image;
    if (std::exchange(context_is_used_, false)) {
        ResetExprContext(context_);
        for (Input &input : inputs_)
            input.loaded = false;
    }
    if (filter_.state == nullptr)
        return true;
    // A delete often carries only its key, and must not be lost for that.
    bool unknown = false;
    const Datum verdict = evaluate(filter_, &unknown);
    return unknown ? side == Side::Before : DatumGetBool(verdict);
}

Row RowBuilder::make_row(Side side, RowArena &arena)
{
    const std::vector<Output> &outputs = side == Side::Before ? key_outputs_ : outputs_;
    const size_t width = plan_.target.descriptor()->natts;
    const Row row = arena.new_row(width);
    if (outputs.size() < width) {
        memset(row.values, 0, width * sizeof(Datum));
        memset(row.nulls, true, width);
    }

    const client::Page &page = place_->entry.page->page();
    for (const Output &output : outputs) {
        bool *isnull = &row.nulls[output.column - 1];
        place_->column = output.name;
        row.values[output.column - 1] =
            output.reader ? as_role(output.reader_role,
                                    [&] { return output.reader->read(page, record_, isnull); })
                          : compute(output, isnull);
    }
    for (const Output &output : key_outputs_) {
        place_->column = output.name;
        if (row.nulls[output.column - 1])
            ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
                    errmsg("null value in the primary key"));
    }
    return row;
}

Datum RowBuilder::compute(const Output &output, bool *isnull)
{
    Datum value = evaluate(output.computation, isnull);
    if (output.cast.state != nullptr) {
        context_->caseValue_datum = value;
        context_->caseValue_isNull = *isnull;
        value = evaluate(output.cast, isnull);
    }
    const Form_pg_attribute form = plan_.target.column(output.column);
    if (const SourceColumn *key = output.cast_key; key != nullptr && !*isnull)
        convert::check_key_cast(key->type, context_->ecxt_scantuple->tts_values[key->attnum - 1],
                                form->atttypid, value);
    return *isnull ? 0 : datumCopy(value, form->attbyval, form->attlen);
}

Datum RowBuilder::evaluate(const Computation &computation, bool *isnull)
{
    context_is_used_ = true;
    return as_role(computation.role, [&] {
        MemoryContext rows = MemoryContextSwitchTo(context_->ecxt_per_tuple_memory);
        TupleTableSlot *slot = context_->ecxt_scantuple;
        const char *column = place_->column;
        for (const size_t index : computation.inputs) {
            Input &input = inputs_[index];
            if (std::exchange(input.loaded, true))
                continue;
            const int i = input.column->attnum - 1;
            place_->column = input.column->name.c_str();
            slot->tts_values[i] =
                input.reader.read(place_->entry.page->page(), record_, &slot->tts_isnull[i]);
        }
        place_->column = column;
        place_->in_expression = true;
        const Datum value = ExecEvalExpr(computation.state, context_, isnull);
        place_->in_expression = false;
        MemoryContextSwitchTo(rows);
        return value;
    });
}

} // namespace datahub::sync
