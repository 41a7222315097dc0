#include <map>

#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/sync/write/citus.hpp"
#include "datahub_fdw/sync/write/sql_writer.hpp"
#include "datahub_fdw/sync/write/statements.hpp"

extern "C" {
#include "access/htup_details.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
}

namespace datahub::sync {
namespace {

// unnest() keeps its rows in a tuplestore. These keep that within the default work_mem.
constexpr size_t most_rows = 4000;
constexpr size_t most_bytes = 2 << 20;

// From this many rows on, planning for the table as it is now costs less than a stale plan can.
constexpr size_t rows_worth_planning = 32;

class SqlWriter final : public Writer {
public:
    explicit SqlWriter(const Target &target)
        : target_(target), row_type_(target.descriptor()->tdtypeid)
    {
        pg::call([&] {
            const Oid type = target.key().size() == 1
                                 ? getBaseType(target.column(target.key().front().number)->atttypid)
                                 : InvalidOid;
            if (type != InvalidOid && !type_is_rowtype(type) && !type_is_array_domain(type) &&
                get_array_type(type) != InvalidOid)
                listed_key_type_ = type;
        });
    }

    size_t write(const Write &write, std::span<const Row> rows) override
    {
        Statements &statements = statements_[&write];
        if (statements.write.text.empty())
            statements = describe(write);
        const size_t written = run_all(statements.write, rows);
        // A row that a trigger or its version has kept from changing is there all the same.
        const bool in_doubt =
            (write.fallback != nullptr || write.needs_row) && written < rows.size();
        return in_doubt ? run_all(statements.lookup, rows) : written;
    }

private:
    struct Statement {
        std::string text;
        Oid element_type = InvalidOid; // of $1
        SPIPlanPtr generic_plan = nullptr;
        SPIPlanPtr custom_plan = nullptr;
    };
    struct Statements {
        Statement write, lookup;
    };

    Statements describe(const Write &write) const
    {
        if ((write.kind == Write::Kind::Delete || write.kind == Write::Kind::Update) && citus_)
            await_citus_commits(target_);
        if (write.kind == Write::Kind::Delete && write.version == InvalidAttrNumber &&
            listed_key_type_ != InvalidOid)
            return {{delete_by_list_statement(target_), listed_key_type_}, {}};
        return {{write_statement(target_, write), row_type_},
                {lookup_statement(target_, write), row_type_}};
    }

    size_t run_all(Statement &statement, std::span<const Row> rows)
    {
        size_t processed = 0;
        for (; !rows.empty(); processed += SPI_processed)
            rows = rows.subspan(run(statement, rows));
        return processed;
    }

    // Runs the statement for some of the first rows, and returns how many.
    size_t run(Statement &statement, std::span<const Row> rows)
    {
        scratch_.reset();
        const pg::UseMemory use(scratch_.get());
        size_t count = 0;
        pg::call([&] {
            Datum array = make_array(statement.element_type, rows, &count);
            const int result =
                SPI_execute_plan(plan_for(statement, count), &array, nullptr, false, 0);
            if (result < 0)
                elog(ERROR, "could not write to the target: %s", SPI_result_code_string(result));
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

    SPIPlanPtr plan_for(Statement &statement, size_t rows) const
    {
        // Citus cannot plan without the parameter's value.
        const bool custom = rows >= rows_worth_planning || citus_;
        SPIPlanPtr &plan = custom ? statement.custom_plan : statement.generic_plan;
        if (plan == nullptr) {
            Oid type = get_array_type(statement.element_type);
            plan = SPI_prepare_cursor(statement.text.c_str(), 1, &type,
                                      custom ? CURSOR_OPT_CUSTOM_PLAN : CURSOR_OPT_GENERIC_PLAN);
        }
        if (plan == nullptr)
            elog(ERROR, "could not prepare a write: %s", SPI_result_code_string(SPI_result));
        return plan;
    }

    const Target &target_;
    const Oid row_type_;
    const bool citus_ = citus_is_installed();
    Oid listed_key_type_ = InvalidOid; // if deletes can take a plain array of keys
    pg::ScratchMemory scratch_;
    std::map<const Write *, Statements> statements_;
};

} // namespace

std::unique_ptr<Writer> make_sql_writer(const Target &target)
{
    return std::make_unique<SqlWriter>(target);
}

} // namespace datahub::sync
