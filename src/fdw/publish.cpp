#include "datahub_fdw/client/limits.hpp"
#include "datahub_fdw/client/text.hpp"

#include "datahub_fdw/fdw/handler.hpp"
#include "datahub_fdw/fdw/publish.hpp"
#include "datahub_fdw/fdw/unpublished.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/source/column_reader.hpp"
#include "datahub_fdw/source/options.hpp"
#include "datahub_fdw/value/cell_writer.hpp"

extern "C" {
#include "access/htup_details.h"
#include "executor/executor.h"
#include "foreign/foreign.h"
#include "utils/memutils.h"
#include "utils/rel.h"
}

namespace datahub::fdw {
namespace {

// Equal numbers must choose the same shard, however many zeros they end in.
std::string_view without_trailing_zeros(std::string_view decimal)
{
    if (decimal.find('.') == std::string_view::npos)
        return decimal;
    decimal = decimal.substr(0, decimal.find_last_not_of('0') + 1);
    return decimal.substr(0, decimal.size() - (decimal.ends_with('.') ? 1 : 0));
}

// A column can be written to whatever it could be read from; otherwise this throws.
value::CellWriter writer_for(const Source &source, const SourceColumn &column,
                             const client::Topic &topic)
{
    ColumnReader::bind(source, column, topic);
    return {wire_type_of(source, column, topic), source.values, column.type};
}

// Call this inside pg::call. The service would accept the value in a batch, where SDKs fail on it.
std::string_view checked_cell(value::CellWriter &writer, Datum value)
{
    const std::string_view text = writer.cell(value);
    if (writer.field_type() != client::FieldType::Timestamp)
        return text;
    const int64_t ticks = client::parse_number<int64_t>(text).value_or(0);
    if (ticks < client::limits::least_timestamp || ticks > client::limits::most_timestamp)
        ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
                errmsg("value is out of range for DataHub's TIMESTAMP"),
                errdetail("In microseconds, a TIMESTAMP must be from 0001-12-29 16:00:00+00 BC to "
                          "9999-12-31 15:59:59+00."),
                errhint("Publish NULL or a time in that range, or use a STRING field."));
    return text;
}

// Turns the rows that one statement gives to one foreign table into records.
class TopicInserter {
public:
    explicit TopicInserter(Source source);

    void add(TupleTableSlot *row);

private:
    struct Column {
        const SourceColumn *definition;
        value::CellWriter writer;
        size_t field; // past the end for _shard and _attributes
    };

    const Column &key_column(const std::string &name) const;
    void convert(TupleTableSlot *row);
    void write(Column &column, Datum value);
    void check_required_fields() const;
    void make_shard_key();
    void forget_assigned(TupleTableSlot *row) const;

    Source source_;
    std::shared_ptr<Destination> destination_;
    const client::Topic &topic_;
    MemoryContext row_memory_;
    std::vector<Column> columns_;
    std::vector<const Column *> key_columns_;
    std::vector<int> assigned_by_service_; // indexes into a row

    std::vector<client::Cell> cells_;
    std::string shard_key_;
    client::OutgoingRecord record_;
};

TopicInserter::TopicInserter(Source source)
    : source_(std::move(source)),
      destination_(open_destination(source_, load_publish_options(source_))),
      topic_(topic_of(*destination_)), row_memory_(pg::call([] {
          return AllocSetContextCreate(CurrentMemoryContext, "datahub_fdw row",
                                       ALLOCSET_DEFAULT_SIZES);
      })),
      cells_(topic_.blob ? 1 : topic_.schema->fields.size())
{
    for (const SourceColumn &column : source_.columns) {
        if (column.origin == Origin::Field || column.origin == Origin::Data)
            columns_.push_back({&column, writer_for(source_, column, topic_),
                                find_field(source_, column, topic_)});
        else if (column.origin == Origin::Shard || column.origin == Origin::Attributes)
            columns_.push_back({&column, writer_for(source_, column, topic_), cells_.size()});
        else
            assigned_by_service_.push_back(column.attnum - 1);
    }
    for (const std::string &name : source_.shard_key)
        key_columns_.push_back(&key_column(name));
}

const TopicInserter::Column &TopicInserter::key_column(const std::string &name) const
{
    const auto found = std::ranges::find(columns_, find_column(source_, name), &Column::definition);
    if (found == columns_.end() || found->field == cells_.size())
        throw pg::Error(ERRCODE_UNDEFINED_COLUMN,
                        fmt::format("foreign table {} has no column {} for its shard_key",
                                    pg::quoted(source_.name), pg::quoted(name)))
            .hint("The option lists columns that stand for fields, separated by commas.");
    return *found;
}

// Call this inside pg::call.
void TopicInserter::write(Column &column, Datum value)
{
    if (column.definition->origin == Origin::Shard)
        record_.shard = column.writer.shard(value);
    else if (column.definition->origin == Origin::Attributes)
        record_.attributes = column.writer.attributes(value);
    else if (cells_[column.field].is_null())
        cells_[column.field] = client::Cell::of_text(checked_cell(column.writer, value));
    else
        ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
                errmsg("another column has already given a value for field \"%s\"",
                       column.definition->field.c_str()),
                errhint("Leave one of the two NULL."));
}

void TopicInserter::convert(TupleTableSlot *row)
{
    std::ranges::fill(cells_, client::null_cell);
    record_ = {};
    record_.cells = cells_;

    const pg::UseMemory memory(row_memory_);
    const value::PortableOutput styles;
    const SourceColumn *volatile current = nullptr;
    try {
        pg::call([&] {
            MemoryContextReset(row_memory_);
            slot_getallattrs(row);
            for (Column &column : columns_) {
                current = column.definition;
                if (const int index = column.definition->attnum - 1; !row->tts_isnull[index])
                    write(column, row->tts_values[index]);
            }
        });
    } catch (pg::Error &error) {
        if (current != nullptr)
            error.prefix(fmt::format("could not publish column {} to topic {}",
                                     pg::quoted(current->name), topic_label(source_.topic)));
        throw;
    }
}

void TopicInserter::check_required_fields() const
{
    for (size_t i = 0; i < cells_.size(); ++i)
        if (cells_[i].is_null() && (topic_.blob || topic_.schema->fields[i].not_null))
            throw pg::Error(
                ERRCODE_NOT_NULL_VIOLATION,
                fmt::format("topic {} needs a value for {}", topic_label(source_.topic),
                            pg::quoted(topic_.blob ? "_data"
                                                   : pg::printable(topic_.schema->fields[i].name))))
                .hint("The foreign table must have a column for it, and that must not be NULL.");
}

// A key of one column is its text, so that it agrees with an SDK's partition key.
void TopicInserter::make_shard_key()
{
    shard_key_.clear();
    for (const Column *const &column : key_columns_) {
        if (&column != key_columns_.data())
            shard_key_ += '\x1f';
        const std::string_view text = cells_[column->field].text();
        shard_key_ += column->writer.field_type() == client::FieldType::Decimal
                          ? without_trailing_zeros(text)
                          : text;
    }
    record_.shard_key = shard_key_;
}

void TopicInserter::add(TupleTableSlot *row)
{
    convert(row);
    check_required_fields();
    if (!key_columns_.empty())
        make_shard_key();
    publish_at_commit(destination_, record_);
    forget_assigned(row);
}

// RETURNING must not show what was given for these columns as if it had been stored.
void TopicInserter::forget_assigned(TupleTableSlot *row) const
{
    if (std::ranges::all_of(assigned_by_service_,
                            [&](int index) { return row->tts_isnull[index]; }))
        return;
    const pg::UseMemory memory(row_memory_);
    pg::call([&] {
        for (const int index : assigned_by_service_)
            row->tts_isnull[index] = true;
        const Oid table = row->tts_tableOid;
        ExecForceStoreHeapTuple(
            heap_form_tuple(row->tts_tupleDescriptor, row->tts_values, row->tts_isnull), row,
            false);
        ExecMaterializeSlot(row);
        row->tts_tableOid = table;
    });
}

TopicInserter *inserter_of(ResultRelInfo *target)
{
    return static_cast<TopicInserter *>(target->ri_FdwState);
}

// The inserter is made at the first row, so EXPLAIN and empty statements need no network.
TupleTableSlot *insert(EState *state, ResultRelInfo *target, TupleTableSlot *row,
                       TupleTableSlot * /*plan_row*/)
{
    pg::entry([&] {
        if (inserter_of(target) == nullptr) {
            const pg::UseMemory memory(state->es_query_cxt);
            const Oid user = pg::call([&] { return pg::inserting_user(state, target); });
            target->ri_FdwState = pg::make_in<TopicInserter>(
                state->es_query_cxt, load_source(RelationGetRelid(target->ri_RelationDesc), user));
        }
        inserter_of(target)->add(row);
    });
    return row;
}

} // namespace

client::PublishOptions load_publish_options(const Source &source)
{
    const Options options{pg::call([&] { return GetForeignTable(source.relid)->options; })};
    return {source.read_options.protocol, source.read_options.compression,
            options.integer("batch_version"), options.keyword<client::KeyHash>("shard_key_hash")};
}

void add_publishing(FdwRoutine &routine)
{
    routine.IsForeignRelUpdatable = [](Relation) { return 1 << CMD_INSERT; };
    routine.ExecForeignInsert = insert;
}

} // namespace datahub::fdw
