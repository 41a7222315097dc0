#include <cmath>

#include "datahub_fdw/catalog/properties.hpp"
#include "datahub_fdw/catalog/start_at.hpp"
#include "datahub_fdw/client/subscriptions.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/source/options.hpp"
#include "datahub_fdw/value/time_text.hpp"

extern "C" {
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/jsonb.h"
}

namespace datahub::sync {
namespace {

using Value = const std::string &;

// A topic has at most this many active shards, so more workers would have nothing to do.
constexpr int most_workers = 256;

pg::Error bad_value(const std::string &value, std::string hint)
{
    return pg::Error(ERRCODE_INVALID_PARAMETER_VALUE,
                     fmt::format("{} is not valid", pg::quoted(value)))
        .hint(std::move(hint));
}

struct Alias {
    std::string_view spelling;
    std::string_view keyword;
};

// Sets `result` to the index of the value among the keywords, and returns that keyword.
template <class Result>
std::string choose(Value value, Result &result, const std::vector<std::string> &keywords,
                   std::initializer_list<Alias> aliases = {})
{
    std::string word = pg::keyword(value);
    for (const Alias &alias : aliases)
        if (word == alias.spelling)
            word = alias.keyword;
    const auto found = std::ranges::find(keywords, word);
    if (found == keywords.end())
        throw bad_value(value, fmt::format("Valid values are: {}.", client::join(keywords)));
    result = static_cast<Result>(found - keywords.begin());
    return word;
}

std::string parse_count(Value value, int &result, int most)
{
    // Base 10, unlike parse_int, which takes 010 for 8.
    char *end = nullptr;
    const std::string text = pg::half_width(value);
    const long long number = std::strtoll(text.c_str(), &end, 10);
    if (*end != '\0' || number < 1 || number > most)
        throw bad_value(value, fmt::format("Give a whole number from 1 to {}.", most));
    result = static_cast<int>(number);
    return std::to_string(result);
}

std::string parse_switch(Value value, bool &result)
{
    if (!parse_bool(pg::keyword(value).c_str(), &result))
        throw bad_value(value, "Valid values are: on, off.");
    return result ? "on" : "off";
}

std::string parse_sync_mode(Value value, Properties &properties)
{
    std::vector<std::string> modes;
    for (const Format &format : formats())
        modes.emplace_back(format.mode);
    size_t index = 0;
    std::string mode = choose(value, index, modes, {{"default", "none"}});
    properties.format = &formats()[index];
    properties.sync_mode_was_set = true;
    return mode;
}

std::string parse_upsert_mode(Value value, Properties &properties)
{
    properties.upsert_mode_was_set = true;
    return choose(value, properties.upsert_mode,
                  {"insert_or_replace", "insert_or_ignore", "insert_or_update"},
                  {{"replace", "insert_or_replace"},
                   {"ignore", "insert_or_ignore"},
                   {"update", "insert_or_update"}});
}

std::string parse_names(Value value, std::vector<std::string> &names)
{
    names = pg::split_list(value).value_or(std::vector<std::string>{});
    if (names.empty())
        throw bad_value(value,
                        "Give column names with commas between them, or NULL to unset the key.");
    return pg::trimmed(value);
}

std::string parse_name(Value value, std::string &name)
{
    std::vector<std::string> names;
    std::string text = parse_names(value, names);
    if (names.size() > 1)
        throw bad_value(value, "Give one name.");
    name = names.front();
    return text;
}

std::string parse_field(Value value, std::string &field)
{
    std::string text = parse_name(value, field);
    field = pg::to_utf8(field);
    return text;
}

std::string parse_old_key(Value value, Properties &properties)
{
    std::vector<std::string> &fields = properties.format_options.old_key;
    std::string text = parse_names(value, fields);
    std::ranges::transform(fields, fields.begin(), pg::to_utf8);
    return text;
}

std::string parse_patterns(Value value, std::vector<TablePattern> &patterns)
{
    patterns = TablePattern::parse_list(pg::plain_list(value));
    if (patterns.empty())
        throw bad_value(value,
                        "Give names with commas between them, such as 'orders, shop.item_*'.");
    return pg::trimmed(value);
}

std::string parse_start(Value value, Properties &properties)
{
    const bool is_time = parse_start_at(value).kind == StartAt::Kind::Time;
    return properties.start_at = is_time ? pg::half_width(value) : pg::keyword(value);
}

std::string parse_unit(Value value, Properties &properties)
{
    properties.timestamp_unit = parse_timestamp_unit(value);
    if (!properties.timestamp_unit)
        throw bad_value(value, "Valid values are: microsecond, millisecond, second.");
    return pg::keyword(value);
}

std::string parse_timezone(Value value, Properties &properties)
{
    refuse_full_width_sign(value);
    const std::string zone = pg::half_width(value);
    if (zone.empty() || value::counts_westward(zone))
        throw bad_value(value, "Give a zone's name, such as 'Asia/Shanghai', or hours east of "
                               "Greenwich, such as '8'.")
            .detail("PostgreSQL would take an offset like UTC+8 or +08:00 as west of Greenwich.");
    pg::with_settings({{"timezone", zone.c_str()}}, [&] {
        properties.timezone = pg::call([] { return GetConfigOption("timezone", false, false); });
    });
    return properties.timezone;
}

std::string parse_pair_timeout(Value value, Properties &properties)
{
    constexpr double one_day = 24 * 60 * 60;
    std::string text = pg::keyword(value);
    double seconds = 0;
    if (!parse_real(text.c_str(), &seconds, GUC_UNIT_S, nullptr) || seconds < 0 ||
        seconds > one_day)
        throw bad_value(value, "Give a duration of up to a day, such as '500ms', '5s' or '1min'.");
    properties.pair_timeout = std::chrono::milliseconds(std::llround(seconds * 1000));
    return text;
}

std::string parse_subscription(Value value, Properties &properties)
{
    try {
        return properties.subscription = client::clean_subscription_id(pg::to_utf8(value));
    } catch (const client::Error &error) {
        throw bad_value(value, error.hint()).detail(error.detail());
    }
}

// A JSON object whose values are strings or, if `takes_arrays`, arrays of strings.
using JsonObject = std::vector<std::pair<std::string, std::vector<std::string>>>;

JsonObject parse_object(Value value, bool takes_arrays, const char *hint)
{
    Jsonb *json = pg::call([&] {
        return DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(value.c_str())));
    });
    if (!JB_ROOT_IS_OBJECT(json))
        throw bad_value(value, hint);

    JsonbIterator *iterator = pg::call([&] { return JsonbIteratorInit(&json->root); });
    JsonbValue item;
    auto next = [&] {
        return pg::call([&] { return JsonbIteratorNext(&iterator, &item, false); });
    };
    auto text = [&](JsonbIteratorToken token, JsonbIteratorToken expected) {
        if (token != expected || item.type != jbvString)
            throw bad_value(value, hint);
        return std::string(item.val.string.val, item.val.string.len);
    };
    JsonObject object;
    next();
    while (next() == WJB_KEY) {
        auto &strings =
            object.emplace_back(text(WJB_KEY, WJB_KEY), std::vector<std::string>{}).second;
        JsonbIteratorToken token = next();
        if (token != WJB_BEGIN_ARRAY || !takes_arrays)
            strings.push_back(text(token, WJB_VALUE));
        else
            while ((token = next()) != WJB_END_ARRAY)
                strings.push_back(text(token, WJB_ELEM));
    }
    return object;
}

std::string parse_mapping(Value value, Properties &properties)
{
    properties.mapping.clear();
    for (const auto &[column, expression] :
         parse_object(value, false,
                      "Give a JSON object from target columns to SQL expressions, such as "
                      R"('{"total": "price * quantity"}'.)"))
        properties.mapping.push_back({column, expression.front()});
    return mapping_json(properties.mapping);
}

std::string parse_routes(Value value, Properties &properties)
{
    const char *hint = "Give a JSON object from source tables to targets, such as "
                       R"('{"shop_*.order_*": "shop.orders"}'.)";
    properties.routes.clear();
    for (const auto &[key, target] : parse_object(value, false, hint)) {
        const std::optional<TablePattern> pattern = TablePattern::parse(key);
        const std::vector<std::string> name = pg::name_parts(target.front());
        if (!pattern || name.empty() || name.size() > 2)
            throw bad_value(value, hint);
        properties.routes.emplace_back(*pattern, name);
    }
    return std::string(client::trim(value));
}

std::string parse_primary_keys(Value value, Properties &properties)
{
    const char *hint = "Give a JSON object from source tables to lists of columns, such as "
                       R"('{"*": ["id"], "shop.item": ["order_id", "line"], "log": []}'.)";
    properties.primary_keys.clear();
    for (auto &[key, columns] : parse_object(value, true, hint)) {
        const std::optional<TablePattern> pattern = TablePattern::parse(key);
        if (!pattern)
            throw bad_value(value, hint);
        if (columns.size() == 1)
            parse_names(std::string(columns.front()), columns);
        properties.primary_keys.emplace_back(*pattern, columns);
    }
    return std::string(client::trim(value));
}

const PropertyKey property_keys[] = {
    {"sync_mode", false, parse_sync_mode},
    {"upsert_mode", false, parse_upsert_mode},
    {"columns", false, [](Value v, Properties &p) { return parse_names(v, p.columns); }},
    {"start_at", false, parse_start},
    {"timestamp_unit", false, parse_unit},
    {"binary_encoding", false,
     [](Value v, Properties &p) {
         return choose(v, p.values.binary_encoding.emplace(), keywords_of("binary_encoding"));
     }},
    {"zero_dates", false,
     [](Value v, Properties &p) {
         return choose(v, p.values.zero_dates.emplace(), keywords_of("zero_dates"));
     }},
    {"date_order", false,
     [](Value v, Properties &p) {
         return choose(v, p.values.date_order.emplace(), keywords_of("date_order"));
     }},
    {"invalid_text", false,
     [](Value v, Properties &p) {
         return choose(v, p.values.invalid_text.emplace(), keywords_of("invalid_text"));
     }},
    {"timezone", false, parse_timezone},
    {"pair_timeout", false, parse_pair_timeout},
    {"on_error", false,
     [](Value v, Properties &p) {
         return choose(v, p.dead_letter, {"stop", "dead_letter"});
     }},
    {"max_dead_letters", false,
     [](Value v, Properties &p) { return parse_count(v, p.max_dead_letters, INT_MAX); }},
    {"on_gap", false,
     [](Value v, Properties &p) {
         return choose(v, p.skip_gaps, {"stop", "skip"});
     }},
    {"new_fields", false,
     [](Value v, Properties &p) {
         return choose(v, p.new_fields.emplace(), {"ignore", "add", "stop"});
     }},
    {"batch_size", false,
     [](Value v, Properties &p) { return parse_count(v, p.batch_size, INT_MAX); }},
    {"workers", false,
     [](Value v, Properties &p) { return parse_count(v, p.workers, most_workers); }},
    {"subscription", true, parse_subscription},
    {"run_as_owner", true, [](Value v, Properties &p) { return parse_switch(v, p.run_as_owner); }},
    {"filter", false, [](Value v, Properties &p) { return p.filter = v; }},
    {"mapping", false, parse_mapping},
    {"apply_as", false,
     [](Value v, Properties &p) {
         return choose(v, p.apply_as.emplace(), {"origin", "replica"});
     }},
    {"key", false, [](Value v, Properties &p) { return parse_names(v, p.key); }},
    {"on_delete", false,
     [](Value v, Properties &p) {
         return choose(v, p.on_delete, {"delete", "ignore", "mark"});
     }},
    {"deleted_column", false,
     [](Value v, Properties &p) { return parse_name(v, p.deleted_column); }},
    {"version_column", false,
     [](Value v, Properties &p) { return parse_name(v, p.version_column); }},
    {"keep_on_null", false, [](Value v, Properties &p) { return parse_names(v, p.keep_on_null); }},
    {"on_truncate", false,
     [](Value v, Properties &p) {
         return choose(v, p.on_truncate, {"stop", "apply", "ignore"});
     }},
    {"message_field", false,
     [](Value v, Properties &p) { return parse_field(v, p.format_options.message_field); }},
    {"operation_field", false,
     [](Value v, Properties &p) { return parse_field(v, p.format_options.operation_field); }},
    {"old_key", false, parse_old_key},
    {"decimal_encoding", false,
     [](Value v, Properties &p) {
         return choose(v, p.decimal_encoding.emplace(), {"text", "base64"});
     }},
    {"tables", false, [](Value v, Properties &p) { return parse_patterns(v, p.tables); }},
    {"exclude_tables", false,
     [](Value v, Properties &p) { return parse_patterns(v, p.exclude_tables); }},
    {"routes", false, parse_routes},
    {"new_tables", false,
     [](Value v, Properties &p) {
         return choose(v, p.new_tables, {"create", "ignore", "stop"});
     }},
    {"primary_keys", false, parse_primary_keys},
};

} // namespace

const PropertyKey &find_property_key(std::string_view name)
{
    std::vector<std::string> names;
    for (const PropertyKey &key : property_keys) {
        if (key.name == name)
            return key;
        names.push_back(std::string(property_prefix) + std::string(key.name));
    }
    throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE,
                    fmt::format("unknown property \"{}{}\"", property_prefix, name))
        .hint(fmt::format("Valid keys are: {}.", client::join(names)));
}

std::string parse_property(const PropertyKey &key, const std::string &value, Properties &properties)
{
    try {
        return key.parse(value, properties);
    } catch (pg::Error &error) {
        error.prefix(fmt::format("property \"{}{}\"", property_prefix, key.name));
        if (error.hint().empty())
            error.hint("Correct the value, or give NULL to unset the key.");
        throw;
    }
}

std::string mapping_json(const std::vector<MappedColumn> &mapping)
{
    return pg::call([&] {
        StringInfo json = makeStringInfo();
        appendStringInfoChar(json, '{');
        for (const MappedColumn &mapped : mapping) {
            if (&mapped != mapping.data())
                appendStringInfoString(json, ", ");
            escape_json(json, mapped.column.c_str());
            appendStringInfoString(json, ": ");
            escape_json(json, mapped.expression.c_str());
        }
        appendStringInfoChar(json, '}');
        return json->data;
    });
}

} // namespace datahub::sync
