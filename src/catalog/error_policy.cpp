#include "datahub_fdw/catalog/error_policy.hpp"
#include "datahub_fdw/pg/text.hpp"

namespace datahub::sync {
namespace {

bool in_class(const pg::Error &error, std::initializer_list<int> classes)
{
    return std::ranges::count(classes, ERRCODE_TO_CATEGORY(error.sqlstate())) > 0;
}

} // namespace

// It has the SQLSTATE of a failed CHECK. From another node, only its text comes along.
bool is_missing_partition(const pg::Error &error)
{
    return error.sqlstate() == ERRCODE_CHECK_VIOLATION &&
           (error.raised_in() == "ExecFindPartition" ||
            error.message().starts_with("no partition of relation"));
}

bool is_environmental(const pg::Error &error)
{
    return in_class(error, {ERRCODE_CONNECTION_EXCEPTION, ERRCODE_INVALID_TRANSACTION_STATE,
                            ERRCODE_TRANSACTION_ROLLBACK, ERRCODE_INSUFFICIENT_RESOURCES,
                            ERRCODE_OPERATOR_INTERVENTION, ERRCODE_SYSTEM_ERROR}) ||
           error.sqlstate() == ERRCODE_LOCK_NOT_AVAILABLE;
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

bool is_conflict(const pg::Error &error)
{
    return error.sqlstate() == ERRCODE_UNIQUE_VIOLATION ||
           error.sqlstate() == ERRCODE_EXCLUSION_VIOLATION ||
           error.sqlstate() == ERRCODE_NO_DATA_FOUND;
}

bool is_transient(const pg::Error &error)
{
    switch (error.sqlstate()) {
    case ERRCODE_T_R_SERIALIZATION_FAILURE:
    case ERRCODE_T_R_DEADLOCK_DETECTED:
    case ERRCODE_LOCK_NOT_AVAILABLE:
    case ERRCODE_QUERY_CANCELED:
    case ERRCODE_OUT_OF_MEMORY:
    case ERRCODE_TOO_MANY_CONNECTIONS:
    case ERRCODE_CONNECTION_FAILURE:
        return true;
    // Another sync may yet bring the row that is referred to, or delete the one that refers.
    case ERRCODE_FOREIGN_KEY_VIOLATION:
    case ERRCODE_RESTRICT_VIOLATION:
        return !error.needs_person();
    default:
        return error.passing_outage();
    }
}

pg::Error to_error(int sqlstate, const DecodeError &error)
{
    return pg::Error(sqlstate, pg::printable(error.message))
        .detail(pg::printable(error.detail))
        .hint(pg::printable(error.hint));
}

} // namespace datahub::sync
