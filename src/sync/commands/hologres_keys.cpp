#include "datahub_fdw/sync/commands/hologres_keys.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/sync/partitions/settings.hpp"

namespace datahub::sync {
namespace {

// These tune Hologres' storage, so nothing is missed when they have no effect.
constexpr std::string_view storage_keys[] = {"orientation",
                                             "distribution_key",
                                             "clustering_key",
                                             "segment_key",
                                             "event_time_column",
                                             "bitmap_columns",
                                             "dictionary_encoding_columns",
                                             "table_group",
                                             "shard_count",
                                             "colocate_with",
                                             "storage_format",
                                             "storage_mode",
                                             "binlog.level",
                                             "binlog.ttl",
                                             "proxima_vectors",
                                             "auto_partitioning.num_hot"};

// These ask for something to be done.
struct UnheededKey {
    std::string_view name;
    const char *hint;
};
constexpr UnheededKey unheeded_keys[] = {
    {"time_to_live_in_seconds", "To expire rows, partition the table by time and set "
                                "auto_partitioning.num_retention."},
    {"auto_partitioning.schd_start_time",
     "Schedule datahub.maintain_partitions for that time instead."}};

const UnheededKey *find_unheeded(std::string_view key)
{
    const UnheededKey *found = std::ranges::find(unheeded_keys, key, &UnheededKey::name);
    return found != std::end(unheeded_keys) ? found : nullptr;
}

} // namespace

bool is_hologres_key(std::string_view key)
{
    return std::ranges::count(storage_keys, key) > 0 || find_unheeded(key) != nullptr ||
           is_partitioning_property(key);
}

void remark_on_other_key(const std::string &key)
{
    if (const UnheededKey *unheeded = find_unheeded(key))
        pg::Error(ERRCODE_SUCCESSFUL_COMPLETION,
                  fmt::format("property {} is stored, but not acted on", pg::quoted(key)))
            .hint(unheeded->hint)
            .report(NOTICE);
    else if (!is_hologres_key(key))
        pg::Error(ERRCODE_WARNING,
                  fmt::format("unknown property {} is stored, but has no effect", pg::quoted(key)))
            .hint("The keys that control a sync begin with \"datahub_\".")
            .report(WARNING);
}

} // namespace datahub::sync
