#include <bit>
#include <map>

#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/target/sql_writer.hpp"
#include "datahub_fdw/target/statements.hpp"

extern "C" {
#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "funcapi.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
}

namespace datahub::sync {
namespace {

constexpr uint64 runs_of_first_plan = 256;

} // namespace

uint64 Prepared::run(Datum *values, const bool *nulls)
{
    // A generic plan that was made while the table was small would scan it however it grows.
    if (++runs_ >= runs_of_first_plan && std::has_single_bit(runs_))
        SPI_freeplan(std::exchange(plan_, nullptr));
    if (plan_ == nullptr)
        plan_ = SPI_prepare_cursor(text_.c_str(), static_cast<int>(types_.size()), types_.data(),
                                   cursor_options_);

    char *marks = nulls != nullptr ? static_cast<char *>(palloc(types_.size())) : nullptr;
    for (size_t i = 0; marks != nullptr && i < types_.size(); i++)
        marks[i] = nulls[i] ? 'n' : ' ';
    const int result = SPI_execute_plan(plan_, values, marks, false, 0);
    if (result < 0)
        elog(ERROR, "could not write to the target: %s", SPI_result_code_string(result));
    return SPI_processed;
}

namespace {

// unnest() keeps its rows in a tuplestore. These keep that within the default work_mem.
constexpr size_t most_rows = 4000;
constexpr size_t most_bytes = 2 << 20;

// From this many rows on, planning for the table as it is now costs less than a stale plan can.
constexpr size_t rows_worth_planning = 32;

// A statement that finds several keys is planned for every partition, and then searches each for
// all the keys. With one key, the planner looks at one partition.
constexpr size_t most_partitions_for_sets = 32;

class SqlWriter final : public Writer {
public:
    explicit SqlWriter(const Target &target)
        : target_(target), row_type_(target.descriptor()->tdtypeid)
    {
        pg::call([&] {
            const Oid type = target.key().size() == 1 ? target.key().front().type : InvalidOid;
            if (type != InvalidOid && !type_is_rowtype(type) && !type_is_array_domain(type) &&
                get_array_type(type) != InvalidOid)
                listed_key_type_ = type;
        });
    }

    size_t write(const Write &write, std::span<const Row> rows) override
    {
        const size_t written = run_all(write, Action::Write, rows);
        // A row that a trigger or its version has kept from changing is there all the same.
        const bool in_doubt =
            (write.fallback != nullptr || write.needs_row) && written < rows.size();
        return in_doubt ? run_all(write, Action::LookUp, rows) : written;
    }

private:
    enum class Action { Write, LookUp };
    struct Form {
        const Write *write;
        Action action;
        Parameters parameters;
        bool is_planned_each_time;

        auto operator<=>(const Form &) const = default;
    };

    static bool finds_rows(const Write &write)
    {
        return write.kind == Write::Kind::Delete || write.kind == Write::Kind::Update;
    }

    Form choose_form(const Write &write, Action action, size_t rows) const
    {
        // Citus cannot plan without the parameter's value.
        if (citus_)
            return {&write, action, Parameters::ArrayOfRows, true};
        const size_t partitions = target_.family().size() - 1;
        const bool must_prune = finds_rows(write) && target_.is_partitioned();
        if (rows == 1 ||
            (must_prune && (rows < partitions || partitions > most_partitions_for_sets)))
            return {&write, action, Parameters::OneRow, must_prune};
        return {&write, action, Parameters::ArrayOfRows, rows >= rows_worth_planning};
    }

    Oid element_type(const Write &write) const
    {
        const bool takes_keys = write.kind == Write::Kind::Delete &&
                                write.version == InvalidAttrNumber &&
                                listed_key_type_ != InvalidOid;
        return takes_keys ? listed_key_type_ : row_type_;
    }

    Prepared prepare(const Form &form) const
    {
        const Write &write = *form.write;
        if (finds_rows(write) && citus_)
            await_citus_commits(target_);
        const bool takes_array = form.parameters == Parameters::ArrayOfRows;
        std::vector<Oid> types(takes_array ? 1 : target_.descriptor()->natts, INT4OID);
        pg::call([&] {
            if (takes_array)
                types[0] = get_array_type(element_type(write));
            else
                for (const AttrNumber number : target_.columns())
                    types[number - 1] = getBaseType(target_.column(number)->atttypid);
        });
        return {form.action == Action::LookUp ? lookup_statement(target_, write, form.parameters)
                : takes_array && element_type(write) != row_type_
                    ? delete_by_list_statement(target_)
                    : write_statement(target_, write, form.parameters),
                std::move(types),
                form.is_planned_each_time ? CURSOR_OPT_CUSTOM_PLAN : CURSOR_OPT_GENERIC_PLAN};
    }

    size_t run_all(const Write &write, Action action, std::span<const Row> rows)
    {
        size_t processed = 0;
        for (; !rows.empty(); processed += SPI_processed)
            rows = rows.subspan(run(choose_form(write, action, rows.size()), rows));
        return processed;
    }

    // Runs the statement for some of the first rows, and returns how many.
    size_t run(const Form &form, std::span<const Row> rows)
    {
        auto known = statements_.find(form);
        if (known == statements_.end())
            known = statements_.emplace(form, prepare(form)).first;
        scratch_.reset();
        const pg::UseMemory use(scratch_.get());
        size_t count = 1;
        pg::call([&] {
            if (form.parameters == Parameters::OneRow) {
                known->second.run(rows.front().values, rows.front().nulls);
            } else {
                Datum array = make_array(element_type(*form.write), rows, &count);
                known->second.run(&array);
            }
            SPI_freetuptable(SPI_tuptable);
        });
        return count;
    }

    Datum make_array(Oid type, std::span<const Row> rows, size_t *count) const
    {
        const size_t limit = std::min(rows.size(), most_rows);
        auto *elements = static_cast<Datum *>(palloc(limit * sizeof(Datum)));
        size_t taken = 0;
        for (size_t bytes = 0; taken < limit && bytes < most_bytes; taken++) {
            const Row &row = rows[taken];
            if (type != row_type_) {
                elements[taken] = row.values[target_.key().front().number - 1];
                continue;
            }
            HeapTuple tuple = heap_form_tuple(target_.descriptor(), row.values, row.nulls);
            elements[taken] = HeapTupleGetDatum(tuple);
            bytes += tuple->t_len;
        }
        *count = taken;

        int16 length = 0;
        bool by_value = false;
        char alignment = 0;
        get_typlenbyvalalign(type, &length, &by_value, &alignment);
        return PointerGetDatum(
            construct_array(elements, static_cast<int>(taken), type, length, by_value, alignment));
    }

    const Target &target_;
    const Oid row_type_;
    const bool citus_ = citus_is_installed();
    Oid listed_key_type_ = InvalidOid; // if deletes can take a plain array of keys
    pg::ScratchMemory scratch_;
    std::map<Form, Prepared> statements_;
};

} // namespace

std::unique_ptr<Writer> make_sql_writer(const Target &target)
{
    return std::make_unique<SqlWriter>(target);
}

} // namespace datahub::sync
