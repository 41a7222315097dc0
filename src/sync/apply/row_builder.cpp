#include "datahub_fdw/sync/apply/row_builder.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/plan/column_matching.hpp"

extern "C" {
#include "access/table.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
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

Expr *assignment_cast(const SourceColumn &column, Form_pg_attribute target)
{
    Var *value = pg::call([&] {
        return makeVar(1, column.attnum, column.type, column.typmod, get_typcollation(column.type),
                       0);
    });
    return convert_expression(&value->xpr, target->atttypid, target->atttypmod);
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

RowBuilder::RowBuilder(const Setup &setup, const client::Topic &topic)
    : setup_(setup), operations_(setup.layout(), *topic.schema),
      context_(pg::call([&] { return make_expression_context(setup.source.relid); }))
{
    std::vector<std::string> fields;
    for (const client::Field &field : topic.schema->fields)
        fields.push_back(field.name);
    setup.check_mode_was_chosen(fields);

    if (setup.filter != nullptr)
        filter_ = compile(setup.filter, topic);
    for (const Fill &fill : setup.fills) {
        const Output &output = outputs_.emplace_back(bind(fill, topic));
        if (!setup.target.is_key(fill.target))
            continue;
        key_outputs_.push_back(output);
        if (output.reader && output.reader->field())
            key_fields_.push_back(*output.reader->field());
        for (const size_t input : output.computation.inputs)
            if (const auto field = inputs_[input].reader.field())
                key_fields_.push_back(*field);
    }
    prefetcher_ = convert::Prefetcher(fields_read());
}

std::vector<size_t> RowBuilder::fields_read() const
{
    std::vector<size_t> fields;
    for (const Output &output : outputs_)
        if (const auto field = output.reader ? output.reader->field() : std::nullopt)
            fields.push_back(*field);
    for (const Input &input : inputs_)
        if (const auto field = input.reader.field())
            fields.push_back(*field);
    return fields;
}

RowBuilder::Output RowBuilder::bind(const Fill &fill, const client::Topic &topic)
{
    if (fill.column == nullptr)
        return {fill.target, std::nullopt, compile(fill.expression, topic)};

    const Form_pg_attribute target = setup_.target.column(fill.target);
    const SourceColumn &column = *fill.column;
    const auto direct = convert::ColumnReader::bind(setup_.source, column, topic, target->atttypid,
                                                    target->atttypmod);
    if (direct && prefers_direct(setup_.source, column, topic, target))
        return {fill.target, direct, {}};
    if (Expr *cast = assignment_cast(column, target))
        return {fill.target, std::nullopt, compile(cast, topic)};
    if (direct)
        return {fill.target, direct, {}};
    throw type_mismatch("source column " + pg::quoted(column.name), column.type, setup_.target,
                        fill.target);
}

RowBuilder::Computation RowBuilder::compile(Expr *expression, const client::Topic &topic)
{
    Computation computation;
    for (const SourceColumn &column : setup_.source.columns) {
        if (!reads_column(expression, column.attnum))
            continue;
        const size_t index = std::ranges::find(inputs_, &column, &Input::column) - inputs_.begin();
        if (index == inputs_.size())
            inputs_.push_back(
                {&column, convert::ColumnReader::bind(setup_.source, column, topic), false});
        computation.inputs.push_back(index);
    }
    computation.state =
        pg::call([&] { return ExecInitExpr(expression_planner(expression), nullptr); });
    return computation;
}

void RowBuilder::build(std::span<const Change> changes, std::vector<Edit> &edits)
{
    size_t records = 0;
    for (const Change &change : changes)
        records += change.records();
    edits.reserve(records);
    rows_.truncate(0);
    rows_.reserve(records * row_words());
    pg::call([&] {
        for (const Change &change : changes) {
            CHECK_FOR_INTERRUPTS();
            place_.change = &change;
            build_change(change, edits);
        }
    });
    forget_place();
}

void RowBuilder::build_change(const Change &change, std::vector<Edit> &edits)
{
    const bool deletes =
        change.operation == Operation::Delete || change.operation == Operation::BeforeImage;
    const bool first_passes = turn_to(change.first, deletes);
    if (first_passes && change.operation == Operation::Invalid)
        throw operations_.invalid(*change.first.record);
    if (first_passes)
        edits.push_back({deletes ? Edit::Kind::Delete : Edit::Kind::Write,
                         make_row(deletes ? key_outputs_ : outputs_)});

    if (change.after && turn_to(change.after, false)) {
        if (first_passes)
            edits.back().kind = Edit::Kind::Before;
        edits.push_back({first_passes ? Edit::Kind::After : Edit::Kind::Write, make_row(outputs_)});
    }
}

bool RowBuilder::turn_to(const Entry &entry, bool is_delete)
{
    prefetcher_.look_past(*entry.page, *entry.record);
    place_.entry = entry;
    place_.column = InvalidAttrNumber;
    if (context_is_used_) {
        ResetExprContext(context_);
        for (Input &input : inputs_)
            input.loaded = false;
        context_is_used_ = false;
    }
    if (filter_.state == nullptr)
        return true;
    // A delete often carries only its key, and must not be lost for that.
    bool unknown = false;
    const Datum verdict = evaluate(filter_, &unknown);
    return unknown ? is_delete : DatumGetBool(verdict);
}

// A row is its values, followed by its null flags.
size_t RowBuilder::row_words() const
{
    const size_t width = setup_.target.descriptor()->natts;
    return width + (width + sizeof(Datum) - 1) / sizeof(Datum);
}

Row RowBuilder::make_row(const std::vector<Output> &outputs)
{
    const size_t width = setup_.target.descriptor()->natts;
    auto *values = rows_.extend(row_words());
    auto *nulls = reinterpret_cast<bool *>(values + width);
    if (outputs.size() < width) {
        memset(values, 0, width * sizeof(Datum));
        memset(nulls, true, width);
    }

    const client::Page &page = *place_.entry.page;
    const client::Record &record = *place_.entry.record;
    for (const Output &output : outputs) {
        const int i = output.column - 1;
        place_.column = output.column;
        if (output.reader) {
            values[i] = output.reader->read(page, record, &nulls[i]);
            continue;
        }
        const Form_pg_attribute form = setup_.target.column(output.column);
        values[i] = evaluate(output.computation, &nulls[i]);
        if (!nulls[i])
            values[i] = datumCopy(values[i], form->attbyval, form->attlen);
    }

    for (const Output &output : key_outputs_) {
        place_.column = output.column;
        if (nulls[output.column - 1])
            ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
                    errmsg("null value in the primary key"));
    }
    return {values, nulls};
}

Datum RowBuilder::evaluate(const Computation &computation, bool *isnull)
{
    context_is_used_ = true;
    MemoryContext rows = MemoryContextSwitchTo(context_->ecxt_per_tuple_memory);
    TupleTableSlot *slot = context_->ecxt_scantuple;
    for (const size_t index : computation.inputs) {
        Input &input = inputs_[index];
        if (input.loaded)
            continue;
        const int i = input.column->attnum - 1;
        place_.input = input.column;
        slot->tts_values[i] =
            input.reader.read(*place_.entry.page, *place_.entry.record, &slot->tts_isnull[i]);
        input.loaded = true;
    }
    place_.input = nullptr;
    place_.in_expression = true;
    const Datum value = ExecEvalExpr(computation.state, context_, isnull);
    place_.in_expression = false;
    MemoryContextSwitchTo(rows);
    return value;
}

} // namespace datahub::sync
