#include "datahub_fdw/sync/catalog/dead_letters.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"

namespace datahub::sync {

Legible legible_parts(const Setup &setup, const client::Topic &topic)
{
    const Oid role = setup.sync.owner;
    const Oid relid = setup.source.relid;
    // Whoever may use the server can make a foreign table of the whole topic.
    const bool all = pg::call([&] { return pg::may_use_server(setup.source.server, role); });
    auto is_shown = [&](Origin origin, std::string_view field = {}) {
        return all || std::ranges::any_of(setup.source.columns, [&](const auto &column) {
                   return column.origin == origin &&
                          (field.empty() || client::equal_ignoring_case(column.field, field)) &&
                          pg::call([&] {
                              return pg_class_aclcheck(relid, role, ACL_SELECT) == ACLCHECK_OK ||
                                     pg_attribute_aclcheck(relid, column.attnum, role,
                                                           ACL_SELECT) == ACLCHECK_OK;
                          });
               });
    };

    Legible legible{{}, is_shown(Origin::Attributes)};
    if (topic.blob && is_shown(Origin::Data))
        legible.fields.push_back(0);
    for (size_t field = 0; field < topic.schema->fields.size(); field++) {
        const std::string &name = topic.schema->fields[field].name;
        if (setup.layout().steers(name) || is_shown(Origin::Field, name))
            legible.fields.push_back(field);
    }
    return legible;
}

void store_dead_letter(SyncId id, const client::Topic &topic, const Legible &legible,
                       const Change &change, int sqlstate, const std::string &message)
{
    const std::string code = unpack_sql_state(sqlstate);
    std::optional<int64> number;
    for (const Entry &entry : {change.first, change.after}) {
        if (!entry)
            continue;
        const Letter letter = write_letter(topic, legible, *entry.record);
        const auto stored = pg::query_bookkeeping(
            "INSERT INTO datahub.rejected_records (sync_id, shard, sequence, batch_index,"
            " system_time, id, ends_pair, record, raw, sqlstate, message, failed_at)"
            " VALUES ($1, $2, $3, $4, $5, COALESCE($6, nextval('datahub.rejected_records_id_seq')),"
            " $6 IS NOT NULL, $7::jsonb, $8, $9, $10, clock_timestamp()) RETURNING id",
            {id, change.shard(), entry->sequence, static_cast<int32>(entry->batch_index),
             entry->system_time, number, letter.record,
             letter.raw ? std::optional(pg::Bytes{*letter.raw}) : std::nullopt, code, message});
        number = stored.front().get<int64>(0);
    }
}

int64 dead_letter_room(const Setup &setup)
{
    const auto rows = pg::query_bookkeeping(
        "SELECT count(*) FROM datahub.rejected_records WHERE sync_id = $1", {setup.sync.id});
    return setup.properties.max_dead_letters - rows.front().get<int64>(0);
}

pg::Error too_many_dead_letters(const Setup &setup)
{
    const std::string arguments = "(" + call_arguments(setup.sync) + ")";
    return pg::Error(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
                     "the sync holds as many dead letters as max_dead_letters allows, " +
                         std::to_string(setup.properties.max_dead_letters))
        .detail("So many bad records suggest a fault in the set-up.")
        .hint("Look at datahub.dead_letters, then CALL datahub.retry_dead_letters" + arguments +
              " or datahub.purge_dead_letters" + arguments + ", or raise max_dead_letters.");
}

} // namespace datahub::sync
