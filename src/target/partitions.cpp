#include <set>

#include "datahub_fdw/catalog/error_policy.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/pg/wait.hpp"
#include "datahub_fdw/target/partitions.hpp"

extern "C" {
#include "access/table.h"
#include "access/xact.h"
#include "commands/defrem.h"
#include "commands/tablespace.h"
#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
}

namespace datahub::sync {
namespace {

using namespace std::chrono_literals;

// What a partition takes from its parent's row in pg_class.
struct Parent {
    Oid oid;
    Oid schema;
    Oid owner;
    Oid tablespace;
    Oid access_method;
    bool has_full_identity;
    bool has_foreign_keys;
};

Parent read_parent(Oid table)
{
    return pg::call([&] {
        Relation relation = table_open(table, NoLock);
        const bool has_foreign_keys = RelationGetFKeyList(relation) != NIL;
        const FormData_pg_class &form = *relation->rd_rel;
        const Parent parent{table,           form.relnamespace,
                            form.relowner,   form.reltablespace,
                            form.relam,      form.relreplident == REPLICA_IDENTITY_FULL,
                            has_foreign_keys};
        table_close(relation, NoLock);
        return parent;
    });
}

// The holder of the lock may come to wait for a row that we have written. Attaching a table with a
// foreign key also waits for those who write to the referenced table, and we may be one of them.
// In both cases we stay out of the lock's queue and give way, and the sync tries the batch again.
void lock_for_attach(const Parent &parent)
{
    if (GetTopTransactionIdIfAny() == InvalidTransactionId && !parent.has_foreign_keys)
        return pg::call([&] { LockRelationOid(parent.oid, ShareUpdateExclusiveLock); });

    const auto deadline =
        std::chrono::steady_clock::now() + std::chrono::milliseconds(DeadlockTimeout);
    while (!pg::call(
        [&] { return ConditionalLockRelationOid(parent.oid, ShareUpdateExclusiveLock); })) {
        if (std::chrono::steady_clock::now() >= deadline)
            throw pg::Error(
                ERRCODE_LOCK_NOT_AVAILABLE,
                fmt::format("could not lock {} to add a partition", pg::qualified_name(parent.oid)))
                .detail("Another transaction is adding one, or is altering or analyzing the table.")
                .hint("Try again. A background sync does so by itself.");
        pg_usleep(std::chrono::microseconds(10ms).count());
        pg::check_for_interrupts();
    }
}

bool owner_may_create(const Parent &parent)
{
    const Datum privilege = pg::text_datum("CREATE");
    return DatumGetBool(pg::call([&] {
        return DirectFunctionCall3(has_schema_privilege_id_id, ObjectIdGetDatum(parent.owner),
                                   ObjectIdGetDatum(parent.schema), privilege);
    }));
}

std::string storage_clauses(const Parent &parent)
{
    auto name = [](char *(*look_up)(Oid), Oid oid) {
        return pg::sql_identifier(pg::call([&] { return look_up(oid); }));
    };
    std::string clauses;
    if (parent.access_method != InvalidOid)
        clauses += fmt::format(" USING {}", name(get_am_name, parent.access_method));
    if (parent.tablespace != InvalidOid)
        clauses += fmt::format(" TABLESPACE {}", name(get_tablespace_name, parent.tablespace));
    return clauses;
}

// The cause lies in the set-up, and must not make a sync reject the record as a bad one.
pg::Error explain(const pg::Error &cause, const std::string &name)
{
    pg::Error error = is_about_values(cause)
                          ? pg::Error(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, cause.message())
                                .detail(cause.detail())
                                .hint(cause.hint())
                          : cause;
    if (error.sqlstate() == ERRCODE_DUPLICATE_TABLE)
        error.hint("Rename that table, or attach it as the partition.");
    else if (error.sqlstate() == ERRCODE_INVALID_OBJECT_DEFINITION)
        error.hint("Create a partition for the rest of the period yourself.");
    return error.prefix(fmt::format("could not create partition {}", name));
}

// ATTACH PARTITION adds the parent's indexes, foreign keys and triggers.
std::string create_partition(const Parent &parent, const PartitionSettings &settings, Period period)
{
    const std::string parent_name = pg::qualified_name(parent.oid);
    const std::string schema =
        pg::sql_identifier(pg::call([&] { return get_namespace_name(parent.schema); }));
    std::string name = fmt::format(
        "{}.{}", schema,
        pg::sql_identifier(partition_name(parent.oid, settings.calendar->label(period))));
    if (!owner_may_create(parent)) {
        const std::string owner = pg::call([&] { return GetUserNameFromId(parent.owner, false); });
        throw pg::Error(
            ERRCODE_INSUFFICIENT_PRIVILEGE,
            fmt::format("could not create partition {}: permission denied for schema {}", name,
                        schema))
            .hint(fmt::format("As the schema's owner: GRANT CREATE ON SCHEMA {} TO {}", schema,
                              pg::sql_identifier(owner)));
    }
    try {
        pg::execute(fmt::format("CREATE TABLE {} (LIKE {} INCLUDING DEFAULTS INCLUDING CONSTRAINTS"
                                " INCLUDING GENERATED INCLUDING STORAGE INCLUDING COMPRESSION){}",
                                name, parent_name, storage_clauses(parent)));
        if (parent.has_full_identity)
            pg::execute(fmt::format("ALTER TABLE {} REPLICA IDENTITY FULL", name));
        pg::execute(fmt::format("ALTER TABLE {} ATTACH PARTITION {} {}", parent_name, name,
                                settings.key->bound(period, *settings.calendar)));
    } catch (const pg::Error &error) {
        throw explain(error, name);
    }
    return name;
}

std::set<Period> missing_periods(const PartitionSettings &settings, std::vector<Datum> &values)
{
    settings.key->remove_covered(values);
    const Period last = settings.calendar->current_period() + most_periods_ahead;
    std::set<Period> periods;
    for (const Datum value : values)
        if (const auto period = settings.key->period_of(value, *settings.calendar);
            period && *period <= last)
            periods.insert(*period);
    return periods;
}

} // namespace

std::string partition_name(Oid parent, const std::string &label)
{
    return pg::call([&] { return makeObjectName(get_rel_name(parent), nullptr, label.c_str()); });
}

void as_table_owner(Oid table, const std::function<void()> &body)
{
    if (!pg::call([&] { return pg::owns_relation(table, GetUserId()); }))
        throw pg::Error(ERRCODE_INSUFFICIENT_PRIVILEGE,
                        fmt::format("must be owner of table {} to create its partitions",
                                    pg::qualified_name(table)))
            .hint("Have the table's owner create them, for example with "
                  "datahub.maintain_partitions.");
    pg::as_role(read_parent(table).owner, body);
}

std::vector<std::string> create_partitions(const PartitionSettings &settings,
                                           std::vector<Datum> values)
{
    Assert(settings.makes_partitions());
    std::vector<std::string> names;
    if (missing_periods(settings, values).empty())
        return names;

    const Parent parent = read_parent(settings.key->table);
    as_table_owner(parent.oid, [&] {
        lock_for_attach(parent);
        // Whoever had the lock may have made some of them, or fixed the time zone.
        fix_time_zone(parent.oid);
        const PartitionSettings now = PartitionSettings::load(parent.oid);
        if (now.makes_partitions())
            for (const Period period : missing_periods(now, values))
                names.push_back(create_partition(parent, now, period));
    });
    return names;
}

namespace {

bool sets_column(const Write &write, AttrNumber column)
{
    return write.kind == Write::Kind::Update ? contains(write.updated, column)
                                             : write.kind != Write::Kind::Delete;
}

// A default such as current_date gives the same value when the row is written.
std::optional<Datum> evaluate_default(const Target &target, AttrNumber column)
{
    auto *expression = reinterpret_cast<Expr *>(target.default_of(column));
    if (expression == nullptr)
        return std::nullopt;
    bool isnull = false;
    const Datum value = pg::call([&] {
        return ExecEvalExpr(ExecInitExpr(expression_planner(expression), nullptr),
                            CreateStandaloneExprContext(), &isnull);
    });
    return isnull ? std::nullopt : std::optional(value);
}

} // namespace

std::optional<MissingPartitions> MissingPartitions::find(const TablePlan &plan,
                                                         std::span<const Step> steps)
{
    const Target &target = plan.target;
    const auto key = target.is_partitioned() ? PeriodKey::of(target.relid()) : std::nullopt;
    if (!key || key->default_partition != InvalidOid)
        return std::nullopt;

    std::vector<Datum> values;
    bool takes_default = false;
    for (const Step &step : steps) {
        if (!sets_column(*step.write, key->column))
            continue;
        const Datum value = step.row.values[key->column - 1];
        if (!contains(step.write->filled, key->column))
            takes_default = true;
        else if (!step.row.nulls[key->column - 1] && (values.empty() || values.back() != value))
            values.push_back(value);
    }
    key->remove_covered(values);
    if (values.empty() && !takes_default)
        return std::nullopt;

    PartitionSettings settings = PartitionSettings::load(target.relid());
    if (!settings.makes_partitions())
        return std::nullopt;
    if (const auto value = takes_default ? evaluate_default(target, key->column) : std::nullopt) {
        values.push_back(*value);
        key->remove_covered(values);
    }
    if (values.empty())
        return std::nullopt;
    return MissingPartitions{std::move(settings), std::move(values)};
}

void MissingPartitions::create() const
{
    for (const std::string &name : create_partitions(settings, values))
        pg::call([&] { elog(DEBUG1, "created partition %s", name.c_str()); });
}

} // namespace datahub::sync
