#include "datahub_fdw/source/access.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "access/relation.h"
#include "catalog/objectaddress.h"
#include "utils/rel.h"
}

namespace datahub {
namespace {

void open_if(Oid table, bool (*allowed)(Oid, Oid), AclResult denial)
{
    pg::call([&] {
        Relation relation = try_relation_open(table, AccessShareLock);
        if (relation == nullptr)
            ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                    errmsg("relation with OID %u does not exist", table));
        if (!allowed(table, GetUserId()))
            aclcheck_error(denial, get_relkind_objtype(relation->rd_rel->relkind),
                           RelationGetRelationName(relation));
        relation_close(relation, NoLock);
    });
}

bool may_select(Oid table, Oid user)
{
    return pg_class_aclcheck(table, user, ACL_SELECT) == ACLCHECK_OK ||
           pg_attribute_aclcheck_all(table, user, ACL_SELECT, ACLMASK_ANY) == ACLCHECK_OK;
}

} // namespace

void open_for_reading(Oid table)
{
    open_if(table, may_select, ACLCHECK_NO_PRIV);
}

void open_as_owner(Oid table)
{
    open_if(table, pg::owns_relation, ACLCHECK_NOT_OWNER);
}

} // namespace datahub
