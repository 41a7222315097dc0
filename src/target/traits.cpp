#include <set>

#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/memory.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/target/expression.hpp"
#include "datahub_fdw/target/traits.hpp"

extern "C" {
#include "access/detoast.h"
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/partition.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_trigger.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "optimizer/optimizer.h"
#include "rewrite/rowsecurity.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
}

namespace datahub::sync {
namespace {

// A B-tree refuses entries of about a third of a page. This leaves room for the other columns.
constexpr size_t sure_to_fit_an_index = BLCKSZ / 8;

// At worst each value is padded, and each that can leave the row is replaced by a pointer.
bool every_row_fits_a_page(const Target &target)
{
    size_t bytes = MAXALIGN(SizeofHeapTupleHeader + BITMAPLEN(target.descriptor()->natts));
    for (const AttrNumber column : target.columns()) {
        const Form_pg_attribute form = target.column(column);
        if (form->attlen < 0 && form->attstorage == TYPSTORAGE_PLAIN)
            return false;
        bytes += MAXALIGN(form->attlen < 0 ? TOAST_POINTER_SIZE : form->attlen);
    }
    return bytes <= MaxHeapTupleSize;
}

bool may_fire(const Trigger &trigger, std::optional<ApplyAs> apply_as)
{
    return trigger.tgenabled != TRIGGER_DISABLED &&
           (apply_as != ApplyAs::Replica || trigger.tgenabled != TRIGGER_FIRES_ON_ORIGIN);
}

std::span<const Trigger> triggers_of(Relation table)
{
    if (table->trigdesc == nullptr)
        return {};
    return {table->trigdesc->triggers, static_cast<size_t>(table->trigdesc->numtriggers)};
}

template <class Visit>
void for_each_index(Relation table, Visit visit)
{
    const List *indexes = RelationGetIndexList(table);
    for (int i = 0; i < list_length(indexes); i++) {
        Relation index = index_open(list_nth_oid(indexes, i), AccessShareLock);
        visit(index);
        index_close(index, AccessShareLock);
    }
}

// The table's owner and a role with BYPASSRLS are not held to its policies.
bool is_under_row_security(Relation table)
{
    return table->rd_rel->relrowsecurity &&
           check_enable_rls(RelationGetRelid(table), InvalidOid, true) == RLS_ENABLED;
}

template <class Test>
bool any_policy(Relation table, Test test)
{
    const List *policies = table->rd_rsdesc != nullptr ? table->rd_rsdesc->policies : NIL;
    for (int i = 0; i < list_length(policies); i++)
        if (test(*static_cast<RowSecurityPolicy *>(list_nth(policies, i))))
            return true;
    return false;
}

bool any_condition(const RowSecurityPolicy &policy, bool (*test)(Node *))
{
    return test(reinterpret_cast<Node *>(policy.qual)) ||
           test(reinterpret_cast<Node *>(policy.with_check_qual));
}

bool policies_may_do_anything(Relation table)
{
    return row_security_policy_hook_permissive != nullptr ||
           row_security_policy_hook_restrictive != nullptr ||
           any_policy(table, [](const RowSecurityPolicy &policy) {
               return any_condition(policy, contain_volatile_functions);
           });
}

bool policies_may_look_beyond_row(Relation table)
{
    return policies_may_do_anything(table) ||
           any_policy(table, [](const RowSecurityPolicy &policy) {
               return policy.hassublinks || any_condition(policy, may_run_queries);
           });
}

// An upsert is also held to the policies for INSERT, and so evaluates more conditions.
bool policies_tell_upsert_from_update(Relation table)
{
    return policies_may_do_anything(table) ||
           any_policy(table, [](const RowSecurityPolicy &policy) { return policy.polcmd != '*'; });
}

bool has_generated_columns(TupleDesc table)
{
    for (int i = 0; i < table->natts; i++)
        if (TupleDescAttr(table, i)->attgenerated != '\0')
            return true;
    return false;
}

const char *why_trigger_needs_sql(Relation table, const Trigger &trigger)
{
    if (!TRIGGER_FOR_ROW(trigger.tgtype))
        return trigger.tgtype & (TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE)
                   ? "it has statement triggers"
                   : nullptr;
    if (trigger.tgoldtable != nullptr || trigger.tgnewtable != nullptr)
        return "a trigger has transition tables";
    if (trigger.tgnattr > 0 && has_generated_columns(RelationGetDescr(table)))
        return "it has generated columns and a trigger with UPDATE OF";
    return nullptr;
}

// TableTraits::needs_sql for one table of a family.
const char *why_table_needs_sql(Relation table, std::optional<ApplyAs> apply_as)
{
    const FormData_pg_class &form = *table->rd_rel;
    for (const Trigger &trigger : triggers_of(table))
        if (const char *reason = why_trigger_needs_sql(table, trigger);
            reason != nullptr && may_fire(trigger, apply_as))
            return reason;
    if (table->rd_rules != nullptr)
        return "it has rules";
    if (is_under_row_security(table))
        return "row security applies to the writing role";
    if (form.relkind != RELKIND_PARTITIONED_TABLE) {
        if (form.relkind != RELKIND_RELATION || form.relam != HEAP_TABLE_AM_OID)
            return "it is not stored as a heap";
        if (form.relhassubclass && find_inheritance_children(form.oid, NoLock) != NIL)
            return "other tables inherit from it";
    }
    if (checks_may_run_queries(RelationGetDescr(table)))
        return "a constraint calls a function that may run queries";

    const char *reason = nullptr;
    for_each_index(table, [&](Relation index) {
        if (index->rd_rel->relam >= FirstNormalObjectId)
            reason = "an index has an extension's access method";
    });
    return reason;
}

// Its functions run inside pg::call.
class Inspector {
public:
    Inspector(const Target &target, TableTraits &traits, std::optional<ApplyAs> apply_as)
        : target_(target), family_(target.family().begin(), target.family().end()), traits_(traits),
          apply_as_(apply_as)
    {
    }

    void inspect_columns(const Columns &filled)
    {
        for (const AttrNumber column : target_.columns()) {
            if (target_.column(column)->attnotnull)
                traits_.not_null.push_back(column);
            if (target_.is_generated(column)) {
                limit(Reordering::ByKey);
                traits_.defaults_show = true;
            }
            if (!contains(filled, column))
                inspect_default(target_.default_of(column));
        }
        if (!every_row_fits_a_page(target_))
            limit(Reordering::ByKey);
    }

    void inspect_family()
    {
        // A row may belong nowhere, or meet a constraint that only one partition has.
        const bool is_partition = get_rel_relispartition(target_.relid());
        if (target_.is_partitioned() || is_partition || target_.family().size() > 1)
            limit(Reordering::ByKey);
        traits_.has_child_tables = !target_.is_partitioned() && target_.family().size() > 1;
        // Routing checks the table's own bounds, for which the key of a delete may not be enough.
        if (target_.is_partitioned() && is_partition)
            require_sql("it is both partitioned and a partition");

        // A subscriber sees each change, and their order.
        traits_.is_published = pg::database_has_publications() && is_published(is_partition);
        if (traits_.is_published)
            show_order(Reordering::InOrder);

        for (const Oid member : target_.family()) {
            CHECK_FOR_INTERRUPTS();
            Relation table = table_open(member, NoLock);
            inspect_table(table);
            table_close(table, NoLock);
        }
    }

private:
    void limit(Reordering most) { traits_.reordering = std::min(traits_.reordering, most); }
    void show_order(Reordering most)
    {
        limit(most);
        traits_.order_shows_outside = true;
    }

    void show_each_statement()
    {
        show_order(Reordering::OneByOne);
        traits_.upserts_show = true;
    }

    void require_sql(const char *reason)
    {
        if (traits_.needs_sql == nullptr)
            traits_.needs_sql = reason;
    }

    bool is_published(bool is_partition) const
    {
        const List *ancestors = is_partition ? get_partition_ancestors(target_.relid()) : NIL;
        bool published = GetAllTablesPublications() != NIL;
        for (int i = 0; i < list_length(ancestors); i++)
            published |= pg::is_published(list_nth_oid(ancestors, i));
        return published || std::ranges::any_of(target_.family(), pg::is_published);
    }

    void inspect_default(Node *value)
    {
        // In another order, rows would draw other numbers from a sequence.
        if (contain_volatile_functions(value)) {
            show_order(Reordering::InOrder);
            traits_.defaults_show = true;
        }
        if (may_run_queries(value)) {
            show_each_statement();
            require_sql("a default calls a function that may run queries");
        }
    }

    void inspect_table(Relation table)
    {
        require_sql(why_table_needs_sql(table, apply_as_));
        if (OidIsValid(getExtensionOfObject(RelationRelationId, RelationGetRelid(table))))
            require_sql("it belongs to an extension");
        const TupleConstr *constraints = RelationGetDescr(table)->constr;
        const bool has_policies = is_under_row_security(table);
        if (has_policies || (constraints != nullptr && constraints->num_check > 0)) {
            limit(Reordering::ByKey);
            traits_.defaults_show = true;
        }
        if ((has_policies && policies_tell_upsert_from_update(table)) ||
            table->rd_rules != nullptr || checks_may_run_queries(RelationGetDescr(table)))
            show_each_statement();
        else if (has_policies && policies_may_look_beyond_row(table))
            show_order(Reordering::OneByOne);

        if (RelationGetRelid(table) == target_.relid()) {
            traits_.has_triggers = table->trigdesc != nullptr;
            for (int i = 0; table->rd_rules != nullptr && i < table->rd_rules->numLocks; i++)
                traits_.has_write_rules |= table->rd_rules->rules[i]->event != CMD_DELETE;
        }
        for (const Trigger &trigger : triggers_of(table))
            inspect_trigger(trigger);
        for_each_index(table, [&](Relation index) { inspect_index(table, index); });
    }

    void inspect_trigger(const Trigger &trigger)
    {
        if (!TRIGGER_FOR_ROW(trigger.tgtype) || !may_fire(trigger, apply_as_))
            return;
        traits_.fires_row_triggers = true;
        traits_.has_deferrable_triggers |= trigger.tgdeferrable;
        // Foreign keys are checked when the statement ends. That is as good as at once if the other
        // end is another table, what it refers to here is the key, which no update changes, and no
        // action fires that table's triggers.
        const int side = RI_FKey_trigger_type(trigger.tgfoid);
        const bool cascades = trigger.tgfoid == F_RI_FKEY_CASCADE_DEL ||
                              trigger.tgfoid == F_RI_FKEY_SETNULL_DEL ||
                              trigger.tgfoid == F_RI_FKEY_SETDEFAULT_DEL;
        const bool harmless = side != RI_TRIGGER_NONE && !cascades &&
                              !family_.contains(trigger.tgconstrrelid) &&
                              (side != RI_TRIGGER_PK || is_key_index(trigger.tgconstrindid));
        if (harmless)
            show_order(Reordering::InOrder);
        else
            show_each_statement();
        traits_.has_foreign_keys |= side == RI_TRIGGER_FK;
        traits_.is_referenced |= side == RI_TRIGGER_PK;
        traits_.deletes_cascade |= cascades;
    }

    void inspect_index(Relation table, Relation index)
    {
        const auto *form = index->rd_index;
        traits_.has_deferrable_index |= !form->indimmediate;
        // Until a primary key is valid, a partition may lack it, or be divided by other columns.
        if (!form->indisvalid && form->indexrelid == target_.key_index())
            require_sql("the index of its key is not valid");
        if ((form->indisunique || form->indisexclusion) && !is_key_index(form->indexrelid))
            limit(Reordering::InOrder);
        if (index->rd_rel->relam != BTREE_AM_OID || RelationGetIndexExpressions(index) != NIL ||
            RelationGetIndexPredicate(index) != NIL)
            limit(Reordering::ByKey);

        for (int i = 0; traits_.reordering == Reordering::Folded && i < form->indnatts; i++) {
            const AttrNumber column = form->indkey.values[i];
            if (TupleDescAttr(RelationGetDescr(table), column - 1)->attlen == -1)
                traits_.indexed_varlenas.push_back(column);
        }
    }

    bool is_key_index(Oid index) const
    {
        return index == target_.key_index() ||
               (get_rel_relispartition(index) &&
                list_member_oid(get_partition_ancestors(index), target_.key_index()));
    }

    const Target &target_;
    const std::set<Oid> family_;
    TableTraits &traits_;
    const std::optional<ApplyAs> apply_as_;
};

} // namespace

TableTraits TableTraits::of(const Target &target, const Columns &filled,
                            std::optional<ApplyAs> apply_as)
{
    const pg::ScratchMemory memory;
    const pg::UseMemory use(memory.get());
    TableTraits traits;
    Inspector inspector(target, traits, apply_as);
    pg::call([&] {
        inspector.inspect_family();
        inspector.inspect_columns(filled);
    });
    return traits;
}

bool TableTraits::surely_accepts(const Row &row, const Columns &filled) const
{
    Assert(reordering == Reordering::Folded);
    size_t indexed_bytes = 0;
    for (const AttrNumber column : indexed_varlenas)
        if (!row.nulls[column - 1])
            indexed_bytes += VARSIZE_ANY(DatumGetPointer(row.values[column - 1]));
    return indexed_bytes <= sure_to_fit_an_index &&
           std::ranges::none_of(not_null, [&](AttrNumber column) {
               return row.nulls[column - 1] && contains(filled, column);
           });
}

bool TableTraits::still_describe(Relation partition, std::optional<ApplyAs> apply_as) const
{
    const auto was_expected = [&](const Trigger &trigger) {
        return !may_fire(trigger, apply_as) || reordering == Reordering::OneByOne ||
               RI_FKey_trigger_type(trigger.tgfoid) != RI_TRIGGER_NONE;
    };
    const auto fires = [&](const Trigger &trigger) { return may_fire(trigger, apply_as); };
    return why_table_needs_sql(partition, apply_as) == nullptr &&
           (fires_row_triggers ? std::ranges::all_of(triggers_of(partition), was_expected)
                               : std::ranges::none_of(triggers_of(partition), fires));
}

bool citus_is_installed()
{
    return pg::call([] { return get_extension_oid("citus", true); }) != InvalidOid;
}

bool is_distributed(const Target &target)
{
    return citus_is_installed() &&
           !pg::query_bookkeeping("SELECT FROM pg_dist_partition"
                                  " WHERE logicalrelid = $1 AND partkey IS NOT NULL",
                                  {target.relid()})
                .empty();
}

void await_citus_commits(const Target &target)
{
    pg::execute("SELECT datahub.await_citus_commits('" + std::to_string(target.relid()) + "')");
}

} // namespace datahub::sync
