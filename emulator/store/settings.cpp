#include "store/settings.hpp"

#include <variant>

namespace datahub::emulator {
namespace {

struct Switch {
    bool Settings::*member;
    bool read(const Json &value) const { return value.boolean(); }
};

struct Number {
    int64_t Settings::*member;
    int64_t least;
    int64_t most = INT64_MAX;
    int64_t read(const Json &value) const { return value.integer(least, most); }
};

struct Keyword {
    std::string Settings::*member;
    std::vector<std::string_view> words;
    std::string_view read(const Json &value) const { return words[value.choice(words)]; }
};

struct Setting {
    std::string_view name;
    std::variant<Switch, Number, Keyword> type;
};

const std::vector<Setting> &all_settings()
{
    using S = Settings;
    static const std::vector<Setting> settings = {
        {"batch_version", Keyword{&S::batch_version, {"auto", "0", "1"}}},
        {"batch_codec", Keyword{&S::batch_codec, {"lz4", "none", "zlib", "zstd", "zlib_as_3"}}},
        {"batch_header_bytes", Number{&S::batch_header_bytes, 36, 256}},
        {"batch_checksum", Switch{&S::batch_checksum}},
        {"batch_needs_new_client", Switch{&S::batch_needs_new_client}},
        {"batch_limit", Keyword{&S::batch_limit, {"batches", "records"}}},
        {"batch_sequences", Keyword{&S::batch_sequences, {"shared", "own"}}},
        {"pages_split_sequences", Switch{&S::pages_split_sequences}},
        {"wrong_format", Keyword{&S::wrong_format, {"convert", "refuse"}}},
        {"binary_formats",
         Keyword{&S::binary_formats, {"accept", "malformed_record", "parse_failed"}}},
        {"record_sequences", Switch{&S::record_sequences}},
        {"latest_fields", Keyword{&S::latest_fields, {"present", "absent", "unknown"}}},
        {"topic_extras", Switch{&S::topic_extras}},
        {"zstd", Switch{&S::zstd}},
        {"compress_replies", Switch{&S::compress_replies}},
        {"seek_past_newest", Switch{&S::seek_past_newest}},
        {"seek_error", Keyword{&S::seek_error, {"SeekOutOfRange", "InvalidParameter"}}},
        {"empty_latest", Number{&S::empty_latest, -1, 0}},
        {"expired_sequence", Keyword{&S::expired_sequence, {"next", "last", "zero", "minus_one"}}},
        {"unavailable_error",
         Keyword{&S::unavailable_error,
                 {"InvalidShardOperation", "ShardNotReady", "InternalServerError"}}},
        {"error_status", Number{&S::error_status, 0, 599}},
        {"hold_shards", Switch{&S::hold_shards}},
        {"split_wait_ms", Number{&S::split_wait_ms, 0}},
        {"list_unused_offsets", Switch{&S::list_unused_offsets}},
        {"quote_session_ids", Switch{&S::quote_session_ids}},
        {"shard_order", Keyword{&S::shard_order, {"ascending", "descending"}}},
        {"type_case", Keyword{&S::type_case, {"upper", "lower"}}},
        {"schema_page_size", Number{&S::schema_page_size, 0, 1000}},
        {"cursors_outlive_topic", Switch{&S::cursors_outlive_topic}},
        {"distinct_create_times", Switch{&S::distinct_create_times}},
        {"date_check", Keyword{&S::date_check, {"either", "emulator", "off"}}},
        {"retention", Switch{&S::retention}},
        {"write_rate_limits", Switch{&S::write_rate_limits}},
        {"max_page_bytes", Number{&S::max_page_bytes, 1, 1024 * limits::megabyte}},
        {"cache_bytes", Number{&S::cache_bytes, 0}},
    };
    return settings;
}

} // namespace

void Settings::change(const Json &changes)
{
    std::vector<std::string_view> names;
    for (const Setting &setting : all_settings()) {
        names.push_back(setting.name);
        if (const Json *value = changes.find(setting.name))
            std::visit([&](const auto &type) { this->*type.member = type.read(*value); },
                       setting.type);
    }
    changes.allow_only(names);
    revision++;
}

std::string Settings::to_json() const
{
    JsonWriter out;
    for (const Setting &setting : all_settings())
        std::visit([&](const auto &type) { out.member(setting.name, this->*type.member); },
                   setting.type);
    return out.finish();
}

} // namespace datahub::emulator
