#include "datahub_fdw/replay/binding.hpp"
#include "datahub_fdw/catalog/sync_config.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/list.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/target/rights.hpp"
#include "datahub_fdw/value/column_types.hpp"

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
    const client::FieldType type = topic.schema->fields[find_field(source, column, topic)].type;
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

} // namespace

// A row is its origin, its values and its null flags.
Row RowArena::new_row(size_t width, const Unit *origin)
{
    constexpr size_t block_words = (1 << 20) / sizeof(Datum);
    const size_t words = 1 + width + (width + sizeof(Datum) - 1) / sizeof(Datum);
    if (blocks_.empty() || !blocks_.back().has_room(words))
        blocks_.emplace_back().reserve(bytes_ == 0 ? block_words / 8 : block_words);
    bytes_ += words * sizeof(Datum);
    Datum *values = blocks_.back().extend(words) + 1;
    values[-1] = PointerGetDatum(origin);
    return {values, reinterpret_cast<bool *>(values + width)};
}

const Unit *RowArena::origin_of(const Row &row)
{
    return reinterpret_cast<const Unit *>(DatumGetPointer(row.values[-1]));
}

RowBuilder::RowBuilder(const TablePlan &plan, const client::Topic &topic, const SourceTable &table)
    : plan_(plan), topic_(topic), table_(table), source_(plan.config.source),
      source_role_(role_for(plan.config.sync, plan.properties, source_.relid)),
      members_(plan, table), evaluator_(plan, topic, table)
{
    std::vector<size_t> fields;
    for (Expr *term : pg::items<Expr>(pg::call([&] { return make_ands_implicit(plan.filter); })))
        filter_.push_back(
            evaluator_.compile(term, role_to_evaluate(plan.filter, plan.properties.filter_table)));
    is_in_key_.resize(table.members.size());
    for (const size_t member : table.key_members)
        is_in_key_[member] = true;
    for (const ColumnSource &source : plan.sources) {
        const Output &output = outputs_.emplace_back(bind(source));
        std::ranges::copy(fields_of(output), std::back_inserter(fields));
        if (output.is_key && !plan.config.format().has_members)
            std::ranges::copy(fields_of(output), std::back_inserter(key_fields_));
        if (output.is_key) {
            for (const MemberInput &input : output.members)
                is_in_key_[input.index] = true;
            for (const size_t member : output.computation.members)
                is_in_key_[member] = true;
        }
        if (output.is_key || output.column == plan.version_column ||
            contains(plan.compared, output.column))
            before_outputs_.push_back(output);
    }
    prefetcher_ = client::Prefetcher(std::move(fields));
}

std::vector<size_t> RowBuilder::fields_of(const Output &output) const
{
    if (output.reader && output.reader->field())
        return {*output.reader->field()};
    return evaluator_.fields_of(output.computation);
}

RowBuilder::Output RowBuilder::bind(const ColumnSource &source)
{
    Output output{source.target, NameStr(plan_.target.column(source.target)->attname),
                  plan_.target.is_key(source.target), contains(plan_.kept_on_null, source.target)};
    if (source.column != nullptr)
        bind_column(*source.column, output);
    else if (source.expression != nullptr)
        bind_expression(source.expression, plan_.properties.mapping_table, output);
    else
        bind_members(output);

    if (output.is_key && output.reader) {
        output.reader->watch_as_key();
    } else if (output.is_key && !output.members.empty()) {
        for (const MemberInput &input : output.members)
            input.reader.watch_as_key();
    } else if (output.is_key) {
        evaluator_.watch_as_key(output.computation);
        output.cast_key = source.column;
    }
    return output;
}

void RowBuilder::bind_column(const SourceColumn &column, Output &output)
{
    const Form_pg_attribute target = plan_.target.column(output.column);
    const auto direct =
        ColumnReader::bind(source_, column, topic_, target->atttypid, target->atttypmod);
    if (!(direct && prefers_direct(source_, column, topic_, target)) &&
        convert_expression(column_value(column), target->atttypid, target->atttypmod) != nullptr)
        return bind_expression(column_value(column), InvalidOid, output);
    if (!direct)
        throw type_mismatch(fmt::format("source column {}", pg::quoted(column.name)), column.type,
                            plan_.target, output.column);
    output.reader = direct;
    // A table that was made LIKE the source has the types that the source's owner chose.
    if (!is_builtin_type(target->atttypid))
        output.reader_role =
            column.type == target->atttypid ? lesser_role(plan_.role, source_role_) : plan_.role;
}

void RowBuilder::bind_members(Output &output)
{
    const Form_pg_attribute target = plan_.target.column(output.column);
    if (!is_builtin_type(target->atttypid))
        output.reader_role = plan_.role;
    for (auto [it, last] = members_.by_column.equal_range(output.column); it != last; ++it)
        output.members.push_back(
            {it->second,
             value::Converter(table_.members[it->second].type, evaluator_.member_options(),
                              target->atttypid, target->atttypmod)});
    if (Node *value = plan_.target.default_of(output.column); output.is_key && value != nullptr) {
        output.key_default = evaluator_.compile(reinterpret_cast<Expr *>(value), plan_.role);
        output.default_is_volatile = pg::call([&] { return contain_volatile_functions(value); });
    }
}

// The cast to a type that is not built in can run code of the target's owner, and so is a step of
// its own if the value is computed by another role.
void RowBuilder::bind_expression(Expr *value, Oid set_on, Output &output)
{
    const Form_pg_attribute target = plan_.target.column(output.column);
    auto to_target = [&](Expr *from, Oid role) {
        run_as(plan_.config.sync, role,
               [&] { from = convert_expression(from, target->atttypid, target->atttypmod); });
        return evaluator_.compile(from, role);
    };
    const Oid role = IsA(value, Const) ? plan_.role : role_to_evaluate(value, set_on);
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
    output.computation = evaluator_.compile(value, role);
    output.cast = to_target(placeholder_for(value), plan_.role);
}

// `set_on` is the table whose property the expression is, if any.
Oid RowBuilder::role_to_evaluate(Expr *expression, Oid set_on) const
{
    if (set_on != InvalidOid)
        return author_of(plan_.config, set_on);
    const bool reads_user_type =
        reads_column(expression, InvalidAttrNumber) ||
        std::ranges::any_of(source_.columns, [&](const SourceColumn &column) {
            return !is_builtin_type(column.type) && reads_column(expression, column.attnum);
        });
    return reads_user_type ? source_role_ : plan_.config.sync.owner;
}

bool RowBuilder::turn_to(BuildPlace &place, Side side)
{
    place_ = &place;
    prefetcher_.look_past(*place.entry.page, place.entry.record());

    // Where an update has no before image, or only its old key, the filter has nothing to judge.
    const bool lacks_image = side == Side::Before && place.image.empty();
    if (lacks_image && !plan_.finds_rows_by_image())
        place.image = place.event->after;
    evaluator_.turn_to(place);
    if (lacks_image || (side == Side::Before && place.event->operation == Operation::Update &&
                        !table_.has_members))
        return true;
    for (const Computation &term : filter_) {
        // A delete often carries only its key, and must not be lost for that.
        if (side == Side::Before &&
            std::ranges::any_of(term.members, [&](size_t member) { return lacks(member); }))
            continue;
        if (side == Side::After && is_update())
            lacks_members(term, true);
        bool unknown = false;
        const Datum verdict = evaluator_.evaluate(term, &unknown);
        // With no key, a before image is whole, and so was excluded when it was written.
        if (unknown ? side == Side::After || plan_.finds_rows_by_image() : !DatumGetBool(verdict))
            return false;
    }
    return true;
}

// Whether the current image has no value for the member that can be believed. In a table with no
// key, a filler finds no row, and so does no harm.
bool RowBuilder::lacks(size_t member) const
{
    const Event &event = *place_->event;
    if (!event.before_is_whole && place_->image.is_same(event.before) && plan_.keyed() &&
        !is_in_key_[member])
        return true;
    return member < event.known_members && is_unchanged(place_->image[member]);
}

void RowBuilder::fill_row(Side side, const Row &row, Columns &absent)
{
    const bool is_before = side == Side::Before;
    const std::vector<Output> &outputs = is_before ? before_outputs_ : outputs_;
    const size_t width = plan_.target.descriptor()->natts;
    if (outputs.size() < width) {
        memset(row.values, 0, width * sizeof(Datum));
        memset(row.nulls, true, width);
    }

    const bool by_image = plan_.finds_rows_by_image();
    if (by_image &&
        (is_before ? place_->image.empty()
                   : place_->event->operation == Operation::AfterImage && !place_->is_paired))
        ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("the update has no before image"),
                errdetail("The table has no key, so a row is found by all its old values."));

    const bool keeps = !is_before && is_update();
    const client::Page &page = *place_->entry.page;
    const client::Record &record = evaluator_.record();
    for (const Output &output : outputs) {
        place_->column = output.name;
        const bool null_is_absent =
            output.is_key || (is_before ? !by_image : keeps && output.is_kept_on_null);
        // Nearly every column of a flat record needs no more than this.
        if (output.reader && output.reader_role == InvalidOid && !null_is_absent) {
            const int index = output.column - 1;
            row.values[index] = output.reader->read(page, record, &row.nulls[index]);
            continue;
        }
        if (produce(output, null_is_absent, row))
            continue;
        row.values[output.column - 1] = 0;
        row.nulls[output.column - 1] = true;
        if (output.is_key)
            complete_key(output, side, row);
        else if (!is_before)
            absent.push_back(output.column);
        else if (by_image)
            ereport(
                ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("the before image is partial"),
                errdetail("The table has no key, so a row is found by all its old values."),
                errhint("Have the producer send whole rows. If the stream never has this column, "
                        "list the others in the property \"columns\"."));
    }
    place_->column = nullptr;
}

void RowBuilder::fill_key(BuildPlace &place, Side side, bool with_version, const Row &row)
{
    place_ = &place;
    if (place.image.empty())
        place.image = place.event->after;
    evaluator_.turn_to(place);
    std::fill_n(row.nulls, plan_.target.descriptor()->natts, true);
    if (generates_key(*place.event))
        return;
    for (const Output &output : before_outputs_) {
        place.column = output.name;
        if ((!output.is_key && !with_version) || produce(output, true, row))
            continue;
        row.nulls[output.column - 1] = true;
        if (output.is_key)
            complete_key(output, side, row);
    }
    place.column = nullptr;
}

bool RowBuilder::generates_key(const Event &event) const
{
    const auto is_given = [&](const MemberInput &input) {
        return !is_unchanged(event.after[input.index]);
    };
    return event.operation == Operation::Insert &&
           std::ranges::any_of(before_outputs_, [&](const Output &output) {
               return output.default_is_volatile && std::ranges::none_of(output.members, is_given);
           });
}

bool RowBuilder::is_update() const
{
    const Operation operation = place_->event->operation;
    return operation != Operation::Insert && operation != Operation::Delete;
}

// Puts the column's value into the row. Returns false if the image has none.
bool RowBuilder::produce(const Output &output, bool null_is_absent, const Row &row)
{
    Datum &value = row.values[output.column - 1];
    bool &isnull = row.nulls[output.column - 1];
    if (output.reader) {
        const client::Record &record = evaluator_.record();
        if (null_is_absent && output.reader->field() &&
            record.cell(*output.reader->field()).is_null())
            return false;
        value = evaluator_.as_role(output.reader_role, [&] {
            return output.reader->read(*place_->entry.page, record, &isnull);
        });
    } else if (output.computation.state != nullptr) {
        if (place_->event->operation != Operation::Insert &&
            lacks_members(output.computation, false))
            return false;
        value = compute(output, output.computation, &isnull);
    } else if (!read_member(output, null_is_absent, row)) {
        return false;
    }
    return !(isnull && null_is_absent);
}

bool RowBuilder::read_member(const Output &output, bool null_is_absent, const Row &row)
{
    const MemberInput *found = nullptr;
    for (const MemberInput &input : output.members) {
        if (input.index >= place_->event->known_members || lacks(input.index))
            continue;
        if (found != nullptr)
            throw colliding_members(table_.members[found->index], table_.members[input.index]);
        found = &input;
    }
    if (found == nullptr || (null_is_absent && place_->image[found->index].is_null()))
        return false;

    place_->member = &table_.members[found->index];
    row.values[output.column - 1] = evaluator_.as_role(output.reader_role, [&] {
        return found->reader.read(place_->image[found->index], &row.nulls[output.column - 1]);
    });
    place_->member = nullptr;
    return true;
}

Datum RowBuilder::compute(const Output &output, const Computation &computation, bool *isnull)
{
    place_->is_version = output.column == plan_.version_column;
    Datum value = evaluator_.evaluate(computation, isnull);
    place_->is_version = false;
    if (output.cast.state != nullptr)
        value = evaluator_.evaluate_on(value, output.cast, isnull);
    const Form_pg_attribute form = plan_.target.column(output.column);
    if (const SourceColumn *key = output.cast_key; key != nullptr && !*isnull)
        value::check_key(key->type, evaluator_.value_of(*key), form->atttypid, value);
    return *isnull ? 0 : datumCopy(value, form->attbyval, form->attlen);
}

// Whether the image has none of the members that the expression reads. If an update has only some
// of them, the result would be wrong, and so is an error. With `needs_all`, so is having none.
bool RowBuilder::lacks_members(const Computation &computation, bool needs_all) const
{
    const auto is_missing = [&](size_t member) { return lacks(member); };
    const auto is_missing_or_later = [&](size_t member) {
        return member >= place_->event->known_members || lacks(member);
    };
    const auto missing = std::ranges::find_if(computation.members, is_missing);
    if (missing == computation.members.end())
        return false;
    if (!needs_all && (!place_->image.is_same(place_->event->after) ||
                       std::ranges::all_of(computation.members, is_missing_or_later)))
        return true;
    throw pg::Error(
        ERRCODE_DATA_EXCEPTION,
        fmt::format("filter or mapping needs member {}, which the update does not carry",
                    pg::quoted(pg::printable(table_.members[*missing].name))))
        .hint("Have the producer send whole rows, or use only members that every update has.");
}

// An image of an update may leave out a key that did not change, and an insert one with a default.
void RowBuilder::complete_key(const Output &output, Side side, const Row &row)
{
    const Event &event = *place_->event;
    const bool is_given = std::ranges::any_of(output.members, [&](const MemberInput &input) {
        return !is_unchanged(member_cell(place_->image, input.index));
    });
    bool &isnull = row.nulls[output.column - 1];
    if (event.operation == Operation::Update && table_.has_members &&
        (side == Side::Before || !is_given)) {
        const Image own =
            std::exchange(place_->image, side == Side::Before ? event.after : event.before);
        evaluator_.turn_to(*place_);
        if (!produce(output, true, row))
            isnull = true;
        place_->image = own;
        evaluator_.turn_to(*place_);
    } else if (event.operation == Operation::Insert && !is_given &&
               output.key_default.state != nullptr) {
        row.values[output.column - 1] = compute(output, output.key_default, &isnull);
    }
    if (isnull)
        ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
                errmsg("null value in the primary key"));
}

} // namespace datahub::sync
