// To add a key, add its row here and its field to Properties or Partitioning. An option needs no
// field. test_reference.py reads the name, scope and default that each row begins with.
#include "datahub_fdw/settings/table.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/text.hpp"

namespace datahub {
namespace {

using P = sync::Properties;
using sync::FormatOptions;
using sync::Partitioning;

template <class Field>
void assign(Field &field, SettingValue &value)
{
    if constexpr (requires { field.has_value(); })
        assign(field.emplace(), value);
    else if constexpr (std::is_integral_v<Field> || std::is_enum_v<Field> ||
                       std::is_same_v<Field, std::chrono::milliseconds>)
        field = static_cast<Field>(value.number());
    else
        field = std::get<Field>(std::move(value.meaning));
}

template <class Fields, class Field>
Fields owner_of(Field Fields::*);

// Stores a value in a member, or in a member of that member.
template <auto member, auto... inner>
void into(decltype(owner_of(member)) &fields, SettingValue &value)
{
    assign(((fields.*member).*....*inner), value);
}

void into_format(P &properties, SettingValue &value)
{
    properties.format = &sync::formats()[value.number()];
    properties.sync_mode_was_set = true;
}

void into_upsert_mode(P &properties, SettingValue &value)
{
    assign(properties.upsert_mode, value);
    properties.upsert_mode_was_set = true;
}

SettingType one_of(std::vector<std::string> keywords, std::string hint = {})
{
    return {Kind::Keyword, std::move(hint), std::move(keywords)};
}

SettingType range(Kind kind, int64 min, int64 max, std::string hint = {})
{
    return {.kind = kind, .hint = std::move(hint), .min = min, .max = max};
}

std::vector<Setting> make_table()
{
    using enum Scope;
    using enum Kind;
    constexpr Scope ServerOrTable = Server | ForeignTable;
    constexpr Scope PerSync = Sync | Table;
    constexpr Scope PerTarget = Sync | Table | MirrorTarget;
    constexpr Scope PerMirror = Sync | Table | MirrorsOnly;

    constexpr int64 day = int64{24} * 60 * 60 * 1000;
    // Timeouts count milliseconds in 31 bits.
    const SettingType timeout = range(Duration, 1, 24 * day,
                                      "Give a time from 1ms to 24d. Valid units are ms, s, min, h "
                                      "and d; a bare number is seconds.");
    const SettingType positive = range(Integer, 1, INT_MAX);
    const SettingType text_rule = one_of({"error", "strip"});
    const SettingType encoding = one_of({"raw", "base64", "hex", "latin1"});
    const SettingType zero_rule = one_of({"error", "null"});
    const SettingType order = one_of({"ymd", "dmy", "mdy"});
    const SettingType unit = one_of({"microsecond", "millisecond", "second"});
    const SettingType boolean{Switch, "Give true or false.", {"false", "true"}};
    SettingType mode{.kind = Keyword, .aliases = {{"default", "none"}}};
    for (const sync::Format &format : sync::formats())
        mode.keywords.emplace_back(format.mode);
    SettingType upsert = one_of({"insert_or_replace", "insert_or_ignore", "insert_or_update"});
    for (const std::string &keyword : upsert.keywords)
        upsert.aliases.emplace_back(keyword.substr(keyword.rfind('_') + 1), keyword);

    // Hints list the keys in this order.
    // clang-format off
    return {
        {"endpoint", Server, "", {Endpoint}},
        {"connect_timeout", Server, "10s", timeout},
        {"request_timeout", Server, "60s", timeout},
        {"max_retries", Server, "8", range(Integer, 0, 1000)},
        {"ca_file", Server, "", {File}},
        {"project", ServerOrTable, "", {RemoteName}},
        {"protocol", ServerOrTable, "auto", one_of({"auto", "json", "protobuf", "batch"})},
        {"compression", ServerOrTable, "auto", one_of({"auto", "none", "lz4", "zstd", "deflate"})},
        {"fetch_size", ServerOrTable, "1000", positive},
        {"access_id", Mapping, "", {Secret}},
        {"access_key", Mapping, "", {Secret}},
        {"security_token", Mapping, "", {Secret}},
        {"credentials_file", Mapping, "", {File}},
        {"credentials", Mapping, "", one_of({"environment", "ecs_role", "oidc"})},
        {"credentials_endpoint", Mapping, "",
         {Endpoint, "Give a scheme, a host name and perhaps a port, such as "
                    "https://sts-vpc.cn-hangzhou.aliyuncs.com."}},
        {"topic", ForeignTable, "", {RemoteName}},
        {"subscription_id", ForeignTable, "", {Header}},
        {"shard_key", ForeignTable, "", {Identifiers}},
        {"shard_key_hash", ForeignTable, "md5", one_of({"md5", "fnv1a"})},
        {"batch_version", ForeignTable, "0", range(Integer, 0, 1)},
        {"invalid_text", ServerOrTable, "", text_rule},
        {"binary_encoding", ServerOrTable, "", encoding},
        {"zero_dates", ServerOrTable, "", zero_rule},
        {"date_order", ServerOrTable, "", order},
        {"timestamp_unit", ForeignTable | Column, "microsecond", unit},
        {"field", Column, "", {Text}},
        {"metadata", Import, "true", {Switch, "", {"false", "true"}}},
        {"existing", Import, "error", one_of({"error", "skip"})},

        {"sync_mode", PerSync, "none", mode, into_format},
        {"upsert_mode", PerTarget, "insert_or_replace", upsert, into_upsert_mode},
        {"columns", PerTarget, "", {Names}, into<&P::columns>},
        {"start_at", PerSync, "oldest", {Start}, into<&P::start_at>},
        {"timestamp_unit", PerSync, "", unit, into<&P::timestamp_unit>},
        {"binary_encoding", PerTarget, "", encoding,
         into<&P::values, &ValueOptions::binary_encoding>},
        {"zero_dates", PerTarget, "", zero_rule, into<&P::values, &ValueOptions::zero_dates>},
        {"date_order", PerTarget, "", order, into<&P::values, &ValueOptions::date_order>},
        {"invalid_text", PerTarget, "", text_rule, into<&P::values, &ValueOptions::invalid_text>},
        {"timezone", PerSync, "", {Zone}, into<&P::timezone>},
        {"pair_timeout", PerSync, "5s",
         range(Duration, 0, day, "Give a duration of up to a day, such as '500ms', '5s' or '1min'."),
         into<&P::pair_timeout>},
        {"on_error", PerSync, "stop", one_of({"stop", "dead_letter"}), into<&P::dead_letter>},
        {"max_dead_letters", PerSync, "10000", positive, into<&P::max_dead_letters>},
        {"on_gap", PerSync, "stop", one_of({"stop", "skip"}), into<&P::skip_gaps>},
        {"new_fields", PerTarget, "", one_of({"ignore", "add", "stop"}), into<&P::new_fields>},
        // Large enough that commits cost little and hot keys fold well. No batch waits to fill.
        {"batch_size", PerSync, "100000", positive, into<&P::batch_size>},
        // A topic has at most 256 active shards, so more workers would have nothing to do.
        {"workers", PerSync, "1", range(Integer, 1, 256), into<&P::workers>},
        {"subscription", Sync, "", {Subscription}, into<&P::subscription>},
        {"run_as_owner", Sync, "off", {Switch, "", {"off", "on"}}, into<&P::run_as_owner>},
        {"filter", PerTarget, "", {Text}, into<&P::filter>},
        {"mapping", PerTarget, "", {Expressions}, into<&P::mapping>},
        {"apply_as", PerTarget, "", one_of({"origin", "replica"}), into<&P::apply_as>},
        {"key", PerTarget, "", {Names}, into<&P::key>},
        {"on_delete", PerTarget, "delete", one_of({"delete", "ignore", "mark"}),
         into<&P::on_delete>},
        {"deleted_column", PerTarget, "_deleted", {Name}, into<&P::deleted_column>},
        {"version_column", PerTarget, "", {Name}, into<&P::version_column>},
        {"keep_on_null", PerTarget, "", {Names}, into<&P::keep_on_null>},
        {"on_truncate", PerTarget, "stop", one_of({"stop", "apply", "ignore"}),
         into<&P::on_truncate>},
        {"message_field", PerSync, "", {FieldName},
         into<&P::format_options, &FormatOptions::message_field>},
        {"operation_field", PerSync, "", {FieldName},
         into<&P::format_options, &FormatOptions::operation_field>},
        {"old_key", PerSync, "", {FieldNames}, into<&P::format_options, &FormatOptions::old_key>},
        {"decimal_encoding", PerSync, "", one_of({"text", "base64"}), into<&P::decimal_encoding>},
        {"tables", PerSync, "", {Patterns}, into<&P::tables>},
        {"exclude_tables", PerSync, "", {Patterns}, into<&P::exclude_tables>},
        {"routes", PerMirror, "", {Routes}, into<&P::routes>},
        {"new_tables", PerMirror, "create", one_of({"create", "ignore", "stop"}),
         into<&P::new_tables>},
        {"primary_keys", PerMirror, "", {Keys}, into<&P::primary_keys>},

        {"auto_partitioning.enable", Hologres, "false", boolean, into<&Partitioning::enabled>},
        {"auto_partitioning.time_unit", Hologres, "",
         one_of({"HOUR", "DAY", "MONTH", "QUARTER", "YEAR"},
                "Give HOUR, DAY, MONTH, QUARTER or YEAR."),
         into<&Partitioning::unit>},
        {"auto_partitioning.time_format", Hologres, "",
         one_of({"YYYYMMDDHH24", "YYYYMMDD", "YYYYMM", "YYYYQ", "YYYY",
                 "YYYY-MM-DD-HH24", "YYYY-MM-DD", "YYYY-MM", "YYYY-Q"},
                "Give YYYYMMDDHH24, YYYYMMDD, YYYYMM, YYYYQ or YYYY, or the same with hyphens."),
         into<&Partitioning::format>},
        {"auto_partitioning.time_zone", Hologres, "",
         {LoadedZone, "Give a zone's name, such as Asia/Shanghai."}, into<&Partitioning::zone>},
        {"auto_partitioning.num_precreate", Hologres, "4",
         range(Integer, 0, sync::most_periods_ahead), into<&Partitioning::num_precreate>},
        {"auto_partitioning.num_retention", Hologres, "-1",
         range(Integer, -1, INT_MAX, "Give a whole number, or -1 to keep all partitions."),
         into<&Partitioning::num_retention>},
        {"keep_alive", Hologres, "false", boolean, into<&Partitioning::is_kept_alive>},
        // These ask for something that is not done.
        {"time_to_live_in_seconds", Hologres, "",
         {Text, "To expire rows, partition the table by time and set "
                "auto_partitioning.num_retention."}},
        {"auto_partitioning.schd_start_time", Hologres, "",
         {Text, "Schedule datahub.maintain_partitions for that time instead."}},
        // These tune Hologres' storage, so nothing is missed when they have no effect.
        {"orientation", Hologres, "", {Text}},
        {"distribution_key", Hologres, "", {Text}},
        {"clustering_key", Hologres, "", {Text}},
        {"segment_key", Hologres, "", {Text}},
        {"event_time_column", Hologres, "", {Text}},
        {"bitmap_columns", Hologres, "", {Text}},
        {"dictionary_encoding_columns", Hologres, "", {Text}},
        {"table_group", Hologres, "", {Text}},
        {"shard_count", Hologres, "", {Text}},
        {"colocate_with", Hologres, "", {Text}},
        {"storage_format", Hologres, "", {Text}},
        {"storage_mode", Hologres, "", {Text}},
        {"binlog.level", Hologres, "", {Text}},
        {"binlog.ttl", Hologres, "", {Text}},
        {"proxima_vectors", Hologres, "", {Text}},
        {"auto_partitioning.num_hot", Hologres, "", {Text}},
    };
    // clang-format on
}

const std::vector<Setting> &all_settings()
{
    static const std::vector<Setting> table = make_table();
    return table;
}

template <class Fields>
Fields with_defaults(Fields fields)
{
    for (const Setting &key : all_settings())
        if (!key.fallback.empty() && std::holds_alternative<Setting::Store<Fields>>(key.field))
            key.set(std::string(key.fallback), fields);
    return fields;
}

} // namespace

// The defaults are parsed once, since a sync loads its properties in every transaction.
sync::Properties::Properties()
{
    static const Properties defaults = with_defaults(Properties(Blank{}));
    *this = defaults;
    sync_mode_was_set = upsert_mode_was_set = false;
}

Partitioning Partitioning::defaults()
{
    return with_defaults(Partitioning{});
}

const Setting *find_setting(Scope scope, std::string_view name)
{
    for (const Setting &key : all_settings())
        if (key.has(scope) && key.name == name)
            return &key;
    return nullptr;
}

const Setting &known_setting(Scope scope, std::string_view name)
{
    if (const Setting *key = find_setting(scope, name))
        return *key;
    throw std::logic_error(fmt::format("no setting {}", name));
}

std::string list_settings(Scope scope, std::string_view prefix)
{
    std::vector<std::string> names;
    for (const Setting &key : all_settings())
        if (key.has(scope))
            names.push_back(fmt::format("{}{}", prefix, key.name));
    return client::join(names);
}

const Setting &find_property_key(std::string_view name)
{
    if (const Setting *key = find_setting(Scope::Sync, name))
        return *key;
    throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE,
                    fmt::format("unknown property \"{}{}\"", sync::property_prefix, name))
        .hint(
            fmt::format("Valid keys are: {}.", list_settings(Scope::Sync, sync::property_prefix)));
}

std::string parse_property(const Setting &key, const std::string &value, P &properties)
{
    try {
        return key.set(value, properties);
    } catch (pg::Error &error) {
        error.prefix(fmt::format("property \"{}{}\"", sync::property_prefix, key.name));
        if (error.hint().empty())
            error.hint("Correct the value, or give NULL to unset the key.");
        throw;
    }
}

} // namespace datahub
