// The table that a sync writes to, as it stands in one transaction.
#pragma once

#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "nodes/parsenodes.h"
#include "utils/rel.h"
}

namespace datahub::sync {

// Opens the table with RowExclusiveLock, which is kept until the transaction ends.
class Target {
public:
    // Refuses a relation with which the promises cannot be kept.
    explicit Target(Oid relid);
    ~Target();
    Target(const Target &) = delete;
    Target &operator=(const Target &) = delete;

    Relation relation() const { return relation_; }
    Oid relid() const { return RelationGetRelid(relation_); }
    TupleDesc descriptor() const { return RelationGetDescr(relation_); }
    Form_pg_attribute column(AttrNumber number) const
    {
        return TupleDescAttr(descriptor(), number - 1);
    }
    // The columns that are not dropped.
    std::vector<AttrNumber> columns() const;
    std::string column_name(AttrNumber number) const { return NameStr(column(number)->attname); }
    // Qualified and quoted.
    const std::string &name() const { return name_; }

    struct KeyColumn {
        AttrNumber number;
        Oid collation;
        Oid less; // operators of the primary key's index
        Oid equals;
        bool one_image; // equal values are identical: not so for numeric or citext
    };
    // Empty without a primary key.
    const std::vector<KeyColumn> &key() const { return key_; }
    Oid key_index() const { return key_index_; }
    bool is_key(AttrNumber number) const;

private:
    void read_key();

    Relation relation_;
    std::string name_;
    Oid key_index_ = InvalidOid;
    std::vector<KeyColumn> key_;
    int exceptions_ = std::uncaught_exceptions();
};

// Throws unless the current user has the privilege on the table, or on one of its columns.
void require_some_privilege(Oid relation, AclMode mode, const char *privilege);
// The error for a privilege that the current user lacks on a sync's source or target.
pg::Error missing_privilege(Oid relation, const std::string &privilege);

} // namespace datahub::sync
