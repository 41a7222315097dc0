#include "datahub_fdw/sync/catalog/dead_letters.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/query.hpp"
#include "datahub_fdw/pg/text.hpp"

namespace datahub::sync {

VisibleFields visible_fields(const SyncConfig &config, const client::Topic &topic)
{
    const Oid role = config.sync.owner;
    const Oid relid = config.source.relid;
    // Whoever may use the server can make a foreign table of the whole topic.
    const bool all = pg::call([&] { return pg::may_use_server(config.source.server, role); });
    auto is_shown = [&](Origin origin, std::string_view field = {}) {
        return all || std::ranges::any_of(config.source.columns, [&](const auto &column) {
                   return column.origin == origin &&
                          (field.empty() || client::equal_ignoring_case(column.field, field)) &&
                          pg::call([&] {
                              return pg_class_aclcheck(relid, role, ACL_SELECT) == ACLCHECK_OK ||
                                     pg_attribute_aclcheck(relid, column.attnum, role,
                                                           ACL_SELECT) == ACLCHECK_OK;
                          });
               });
    };

    VisibleFields visible{{}, is_shown(Origin::Attributes)};
    if (topic.blob && is_shown(Origin::Data))
        visible.fields.push_back(0);
    for (size_t field = 0; field < topic.schema->fields.size(); field++) {
        const std::string &name = topic.schema->fields[field].name;
        if (config.format().control.requires_field(name) || is_shown(Origin::Field, name))
            visible.fields.push_back(field);
    }
    return visible;
}

void store_dead_letter(SyncId id, const client::Topic &topic, const VisibleFields &visible,
                       const Change &change, int sqlstate, const std::string &message)
{
    const std::string code = unpack_sql_state(sqlstate);
    std::optional<int64> number;
    for (const Entry &entry : {change.first, change.after}) {
        if (!entry)
            continue;
        const RecordJson content = write_record_json(topic, visible, entry.record());
        const auto stored = pg::query_bookkeeping(
            "INSERT INTO datahub.rejected_records (sync_id, shard, sequence, batch_index,"
            " system_time, id, ends_pair, record, raw, sqlstate, message, failed_at)"
            " VALUES ($1, $2, $3, $4, $5, COALESCE($6, nextval('datahub.rejected_records_id_seq')),"
            " $6 IS NOT NULL, $7::jsonb, $8, $9, $10, clock_timestamp()) RETURNING id",
            {id, entry.shard(), entry->sequence, static_cast<int32>(entry->batch_index),
             entry->system_time, number, content.record,
             content.raw ? std::optional(pg::Bytes{*content.raw}) : std::nullopt, code, message});
        number = stored.front().get<int64>(0);
    }
}

std::vector<DeadLetter> load_dead_letters(SyncId id, int64 after, const client::Topic &topic)
{
    std::vector<DeadLetter> letters;
    for (const pg::ResultRow &row : pg::query_bookkeeping(
             "SELECT id, shard, sequence, batch_index, system_time, record, raw FROM"
             " (SELECT * FROM datahub.rejected_records WHERE sync_id = $1 AND id > $2"
             "  ORDER BY id FETCH FIRST 32 ROWS WITH TIES) AS few ORDER BY id, ends_pair",
             {id, after})) {
        if (letters.empty() || letters.back().id != row.get<int64>(0))
            letters.push_back({row.get<int64>(0), {}});
        letters.back().records.push_back(read_record_json(
            topic, {row.get<std::string>(5), row.nullable<std::string>(6)}, row.get<int>(1),
            {row.get<int64>(2), row.get<uint32>(3)}, row.get<int64>(4)));
    }
    return letters;
}

void update_dead_letter(SyncId id, int64 letter, int sqlstate, const std::string &message)
{
    pg::query_bookkeeping("UPDATE datahub.rejected_records SET sqlstate = $3, message = $4,"
                          " failed_at = clock_timestamp() WHERE sync_id = $1 AND id = $2",
                          {id, letter, std::string(unpack_sql_state(sqlstate)), message});
}

void delete_dead_letter(SyncId id, int64 letter)
{
    pg::query_bookkeeping("DELETE FROM datahub.rejected_records WHERE sync_id = $1 AND id = $2",
                          {id, letter});
}

void delete_dead_letters(SyncId id)
{
    pg::query_bookkeeping("DELETE FROM datahub.rejected_records WHERE sync_id = $1", {id});
}

int64 dead_letter_room(const SyncConfig &config)
{
    const auto rows = pg::query_bookkeeping(
        "SELECT count(*) FROM datahub.rejected_records WHERE sync_id = $1", {config.sync.id});
    return config.properties.max_dead_letters - rows.front().get<int64>(0);
}

pg::Error too_many_dead_letters(const SyncConfig &config)
{
    return pg::Error(
               ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
               fmt::format("the sync holds as many dead letters as max_dead_letters allows, {}",
                           config.properties.max_dead_letters))
        .detail("So many bad records suggest a fault in the set-up.")
        .hint(fmt::format(
            "Look at datahub.dead_letters, or raise max_dead_letters.\n"
            "To apply them once their cause is fixed, even over newer rows: CALL "
            "datahub.retry_dead_letters({0})\n"
            "To delete them, which loses those records: CALL datahub.purge_dead_letters({0})",
            call_arguments(config.sync)));
}

} // namespace datahub::sync
