#include <cmath>

#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/settings.hpp"
#include "datahub_fdw/client/subscriptions.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/json.hpp"
#include "datahub_fdw/pg/list.hpp"
#include "datahub_fdw/pg/scope.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/settings/setting.hpp"
#include "datahub_fdw/settings/start_at.hpp"
#include "datahub_fdw/value/time_text.hpp"

extern "C" {
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/varlena.h"
}

namespace datahub {
namespace {

using Text = const std::string &;
using Names = SettingValue::Names;
using sync::TablePattern;

// The type's own hint wins. A property's name is added by the caller, who knows where it was set.
pg::Error bad_value(const Setting &key, Text text, std::string hint = {})
{
    const std::string value = pg::quoted(text);
    return pg::Error(
               ERRCODE_INVALID_PARAMETER_VALUE,
               key.has(any_option)
                   ? fmt::format("invalid value for option {}: {}", pg::quoted(key.name), value)
               : key.has(Scope::Hologres) ? fmt::format("{} is not valid for {}", value, key.name)
                                          : fmt::format("{} is not valid", value))
        .hint(key.type.hint.empty() ? std::move(hint) : key.type.hint);
}

SettingValue parse_switch(const Setting &key, Text text)
{
    const Names &words = key.type.keywords;
    bool is_on = false;
    if (!parse_bool(pg::keyword(text).c_str(), &is_on))
        throw bad_value(key, text, fmt::format("Valid values are: {}, {}.", words[1], words[0]));
    return {words[is_on], int64{is_on}};
}

// Base 10, unlike parse_int, which takes 010 for 8. Only a property may have a plus sign.
SettingValue parse_integer(const Setting &key, Text text)
{
    const std::string digits = pg::half_width(text);
    const bool has_plus = key.has(Scope::Sync) && digits.starts_with('+');
    const auto number = client::parse_number<int64>(digits.substr(has_plus ? 1 : 0));
    if (!number || *number < key.type.min || *number > key.type.max)
        throw bad_value(
            key, text,
            fmt::format("Give a whole number from {} to {}.", key.type.min, key.type.max));
    return {std::to_string(*number), *number};
}

SettingValue parse_duration(const Setting &key, Text text)
{
    const std::string spelling = pg::keyword(text);
    double seconds = 0;
    const bool parsed = parse_real(spelling.c_str(), &seconds, GUC_UNIT_S, nullptr);
    const double milliseconds = std::round(seconds * 1000);
    if (!parsed || seconds < 0 || milliseconds < static_cast<double>(key.type.min) ||
        milliseconds > static_cast<double>(key.type.max))
        throw bad_value(key, text);
    return {spelling, static_cast<int64>(milliseconds)};
}

SettingValue parse_keyword(const Setting &key, Text text)
{
    std::string word = pg::keyword(text);
    for (const auto &[alias, keyword] : key.type.aliases)
        if (word == alias)
            word = keyword;
    const Names &keywords = key.type.keywords;
    for (size_t i = 0; i < keywords.size(); ++i)
        if (client::equal_ignoring_case(word, keywords[i]))
            return {keywords[i], static_cast<int64>(i)};
    throw bad_value(key, text, fmt::format("Valid values are: {}.", client::join(keywords)));
}

Names split_names(const Setting &key, Text text)
{
    Names names = pg::split_list(text).value_or(Names{});
    if (names.empty())
        throw bad_value(key, text,
                        "Give column names with commas between them, or NULL to unset the key.");
    return names;
}

SettingValue parse_names(const Setting &key, Text text)
{
    const Kind kind = key.type.kind;
    Names names = split_names(key, text);
    const bool is_list = kind == Kind::Names || kind == Kind::FieldNames;
    if (!is_list && names.size() > 1)
        throw bad_value(key, text, "Give one name.");
    if (kind == Kind::FieldName || kind == Kind::FieldNames)
        std::ranges::transform(names, names.begin(), pg::to_utf8);
    if (is_list)
        return {pg::trimmed(text), std::move(names)};
    return {pg::trimmed(text), names.front()};
}

SettingValue parse_identifiers(const Setting &key, Text text)
{
    std::string scratch = pg::plain_list(text);
    List *list = NIL;
    if (!pg::call([&] { return SplitIdentifierString(scratch.data(), ',', &list); }))
        throw bad_value(key, text,
                        "Separate column names with commas, and put double quotes around any that "
                        "holds a space or a comma.");
    const std::span<char *const> names = pg::items<char>(list);
    return {text, Names(names.begin(), names.end())};
}

// The value is not quoted, since a wrong one may hold a password.
std::string parse_endpoint(const Setting &key, Text text)
{
    try {
        client::normalize_endpoint(text);
        return text;
    } catch (const client::Error &error) {
        if (key.type.hint.empty())
            throw;
        throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE,
                        fmt::format("invalid value for option {}", pg::quoted(key.name)))
            .detail(error.detail())
            .hint(key.type.hint);
    }
}

std::string parse_subscription(const Setting &key, Text text)
{
    try {
        return client::clean_subscription_id(pg::to_utf8(text));
    } catch (const client::Error &error) {
        throw bad_value(key, text, error.hint()).detail(error.detail());
    }
}

// The spelling is PostgreSQL's name for the zone.
SettingValue parse_zone(const Setting &key, Text text)
{
    sync::refuse_full_width_sign(text);
    const std::string name = pg::half_width(text);
    if (name.empty() || value::counts_westward(name))
        throw bad_value(key, text,
                        "Give a zone's name, such as 'Asia/Shanghai', or hours east of "
                        "Greenwich, such as '8'.")
            .detail("PostgreSQL would take an offset like UTC+8 or +08:00 as west of Greenwich.");
    SettingValue zone;
    pg::with_settings({{"timezone", name.c_str()}}, [&] {
        zone = {pg::call([] { return GetConfigOption("timezone", false, false); }),
                session_timezone};
    });
    return zone;
}

// The caller can go on using PostgreSQL after a refusal.
SettingValue parse_loaded_zone(const Setting &key, Text text)
{
    SettingValue zone;
    if (pg::attempt([&] { zone = parse_zone(key, text); }))
        throw bad_value(key, text);
    return zone;
}

SettingValue parse_patterns(const Setting &key, Text text)
{
    std::vector<TablePattern> patterns = TablePattern::parse_list(pg::plain_list(text));
    if (patterns.empty())
        throw bad_value(key, text,
                        "Give names with commas between them, such as 'orders, shop.item_*'.");
    return {pg::trimmed(text), std::move(patterns)};
}

// A JSON object whose values are strings. Those of Kind::Keys may also be arrays of strings.
std::vector<std::pair<std::string, Names>> parse_object(const Setting &key, Text text,
                                                        const char *hint)
{
    const pg::Json json = pg::Json::parse(text);
    if (!json.is_object())
        throw bad_value(key, text, hint);
    std::vector<std::pair<std::string, Names>> object;
    for (const auto &[name, member] : json.members()) {
        Names &strings = object.emplace_back(name, Names{}).second;
        for (const pg::Json &each :
             key.type.kind == Kind::Keys ? member.elements() : std::vector{member}) {
            if (!each.is_string())
                throw bad_value(key, text, hint);
            strings.push_back(each.text().value());
        }
    }
    return object;
}

SettingValue parse_expressions(const Setting &key, Text text)
{
    const char *hint = "Give a JSON object from target columns to SQL expressions, such as "
                       R"('{"total": "price * quantity"}'.)";
    std::vector<sync::MappedColumn> mapping;
    for (const auto &[column, expression] : parse_object(key, text, hint))
        mapping.push_back({column, expression.front()});
    return {mapping_json(mapping), std::move(mapping)};
}

SettingValue parse_routes(const Setting &key, Text text)
{
    const char *hint = "Give a JSON object from source tables to targets, such as "
                       R"('{"shop_*.order_*": "shop.orders"}'.)";
    sync::PatternMap<Names> routes;
    for (const auto &[source, target] : parse_object(key, text, hint)) {
        const std::optional<TablePattern> pattern = TablePattern::parse(source);
        const Names name = pg::name_parts(target.front());
        if (!pattern || name.empty() || name.size() > 2)
            throw bad_value(key, text, hint);
        routes.emplace_back(*pattern, name);
    }
    return {std::string(client::trim(text)), std::move(routes)};
}

SettingValue parse_keys(const Setting &key, Text text)
{
    const char *hint = "Give a JSON object from source tables to lists of columns, such as "
                       R"('{"*": ["id"], "shop.item": ["order_id", "line"], "log": []}'.)";
    sync::PatternMap<Names> keys;
    for (const auto &[source, columns] : parse_object(key, text, hint)) {
        const std::optional<TablePattern> pattern = TablePattern::parse(source);
        if (!pattern)
            throw bad_value(key, text, hint);
        keys.emplace_back(*pattern, columns.size() == 1 ? split_names(key, columns[0]) : columns);
    }
    return {std::string(client::trim(text)), std::move(keys)};
}

} // namespace

SettingValue Setting::parse(Text text) const
{
    const auto as_text = [](Text spelling) { return SettingValue{spelling, spelling}; };
    switch (type.kind) {
    case Kind::Text:
        break;
    case Kind::Switch:
        return parse_switch(*this, text);
    case Kind::Integer:
        return parse_integer(*this, text);
    case Kind::Duration:
        return parse_duration(*this, text);
    case Kind::Keyword:
        return parse_keyword(*this, text);
    case Kind::Name:
    case Kind::Names:
    case Kind::FieldName:
    case Kind::FieldNames:
        return parse_names(*this, text);
    case Kind::Identifiers:
        return parse_identifiers(*this, text);
    case Kind::Endpoint:
        return as_text(parse_endpoint(*this, text));
    case Kind::RemoteName:
        client::check_name(name, text);
        break;
    case Kind::Header:
    case Kind::Secret:
        client::clean_header_value(name, text);
        break;
    case Kind::File:
        require_superuser_for(name, "It names a file on the database server.");
        break;
    case Kind::Subscription:
        return as_text(parse_subscription(*this, text));
    case Kind::Start:
        return as_text(sync::parse_start_at(text).kind == sync::StartAt::Kind::Time
                           ? pg::half_width(text)
                           : pg::keyword(text));
    case Kind::Zone:
        return as_text(parse_zone(*this, text).spelling);
    case Kind::LoadedZone:
        return parse_loaded_zone(*this, text);
    case Kind::Patterns:
        return parse_patterns(*this, text);
    case Kind::Expressions:
        return parse_expressions(*this, text);
    case Kind::Routes:
        return parse_routes(*this, text);
    case Kind::Keys:
        return parse_keys(*this, text);
    }
    return as_text(text);
}

// ALTER validates the options that it keeps too, so only a superuser can alter such an object.
void require_superuser_for(std::string_view option, const char *reason)
{
    if (!pg::call(superuser))
        throw pg::Error(ERRCODE_INSUFFICIENT_PRIVILEGE,
                        fmt::format("only a superuser may set option {}", pg::quoted(option)))
            .detail(reason)
            .hint("Ask a superuser, who must also make any other change while the option is set.");
}

std::string mapping_json(const std::vector<sync::MappedColumn> &mapping)
{
    return pg::call([&] {
        StringInfo json = makeStringInfo();
        appendStringInfoChar(json, '{');
        for (const sync::MappedColumn &mapped : mapping) {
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

} // namespace datahub
