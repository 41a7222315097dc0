#include <array>
#include <cmath>

#include "datahub_fdw/client/error.hpp"
#include "datahub_fdw/client/settings.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/list.hpp"
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/source/options.hpp"

extern "C" {
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"
}

namespace datahub {
namespace {

using enum OptionPlace;

enum class Kind {
    Text,
    Endpoint,
    Name,
    Header,
    Secret,
    File,
    Keyword,
    Boolean,
    Integer,
    Duration,
    Columns
};

struct Option {
    std::string_view name;
    std::vector<OptionPlace> places;
    Kind kind;
    std::string_view fallback{};
    std::vector<std::string> keywords{};
    int min = 0;
    int max = 0;

    bool allowed_on(OptionPlace place) const { return std::ranges::count(places, place) > 0; }
    // Whether a full-width character in the value may be meant.
    bool is_free_text() const
    {
        return kind == Kind::Text || kind == Kind::Secret || kind == Kind::File ||
               kind == Kind::Columns;
    }
};

const std::vector<Option> &all_options()
{
    static const std::vector<Option> options = {
        {"endpoint", {Server}, Kind::Endpoint},
        {"connect_timeout", {Server}, Kind::Duration, "10s"},
        {"request_timeout", {Server}, Kind::Duration, "60s"},
        {"max_retries", {Server}, Kind::Integer, "8", {}, 0, 1000},
        {"ca_file", {Server}, Kind::File},
        {"project", {Server, Table}, Kind::Name},
        {"protocol", {Server, Table}, Kind::Keyword, "auto", {"auto", "json", "protobuf", "batch"}},
        {"compression",
         {Server, Table},
         Kind::Keyword,
         "auto",
         {"auto", "none", "lz4", "zstd", "deflate"}},
        {"fetch_size", {Server, Table}, Kind::Integer, "1000", {}, 1, INT_MAX},
        {"access_id", {Mapping}, Kind::Secret},
        {"access_key", {Mapping}, Kind::Secret},
        {"security_token", {Mapping}, Kind::Secret},
        {"credentials_file", {Mapping}, Kind::File},
        {"credentials", {Mapping}, Kind::Keyword, "", {"environment", "ecs_role", "oidc"}},
        {"credentials_endpoint", {Mapping}, Kind::Endpoint},
        {"topic", {Table}, Kind::Name},
        {"subscription_id", {Table}, Kind::Header},
        {"shard_key", {Table}, Kind::Columns},
        {"shard_key_hash", {Table}, Kind::Keyword, "md5", {"md5", "fnv1a"}},
        {"batch_version", {Table}, Kind::Integer, "0", {}, 0, 1},
        {"invalid_text", {Server, Table}, Kind::Keyword, "", {"error", "strip"}},
        {"binary_encoding", {Server, Table}, Kind::Keyword, "", {"raw", "base64", "hex", "latin1"}},
        {"zero_dates", {Server, Table}, Kind::Keyword, "", {"error", "null"}},
        {"date_order", {Server, Table}, Kind::Keyword, "", {"ymd", "dmy", "mdy"}},
        {"timestamp_unit",
         {Table, Column},
         Kind::Keyword,
         "microsecond",
         {"microsecond", "millisecond", "second"}},
        {"field", {Column}, Kind::Text},
        {"metadata", {Import}, Kind::Boolean, "true"},
        {"existing", {Import}, Kind::Keyword, "error", {"error", "skip"}},
    };
    return options;
}

const Option *find_option(std::string_view name)
{
    const auto found = std::ranges::find(all_options(), name, &Option::name);
    return found != all_options().end() ? &*found : nullptr;
}

const Option &known_option(std::string_view name)
{
    const Option *option = find_option(name);
    if (option == nullptr)
        throw std::logic_error(fmt::format("no option {}", name));
    return *option;
}

std::string place_name(OptionPlace place)
{
    static constexpr std::array names = {"the wrapper",     "a server", "a user mapping",
                                         "a foreign table", "a column", "IMPORT FOREIGN SCHEMA"};
    return names.at(static_cast<size_t>(place));
}

// The validator can be called directly, with a name that has no value.
std::string value_of(const DefElem &option)
{
    const char *value = option.arg != nullptr ? strVal(option.arg) : "";
    const Option *known = find_option(option.defname);
    return known == nullptr || known->is_free_text() ? pg::trimmed(value) : pg::half_width(value);
}

[[noreturn]] void refuse_name(const std::string &name, OptionPlace place)
{
    std::vector<std::string> valid;
    for (const Option &option : all_options())
        if (option.allowed_on(place))
            valid.emplace_back(option.name);

    pg::Error error(ERRCODE_FDW_INVALID_OPTION_NAME,
                    fmt::format("invalid option {}", pg::quoted(name)));
    error.hint(valid.empty() ? fmt::format("There are no options for {}.", place_name(place))
                             : fmt::format("Valid options for {} are: {}.", place_name(place),
                                           client::join(valid)));
    if (const Option *option = find_option(name)) {
        std::vector<std::string> places;
        std::ranges::transform(option->places, std::back_inserter(places), place_name);
        error.detail(fmt::format("It is an option of {}.", client::join(places, " or ")));
    }
    throw error;
}

[[noreturn]] void refuse_value(const Option &option, const std::string &value, std::string hint)
{
    throw pg::Error(
        ERRCODE_INVALID_PARAMETER_VALUE,
        fmt::format("invalid value for option {}: {}", pg::quoted(option.name), pg::quoted(value)))
        .hint(std::move(hint));
}

bool to_boolean(const Option &option, const std::string &value)
{
    bool result = false;
    if (!parse_bool(value.c_str(), &result))
        refuse_value(option, value, "Valid values are: true, false.");
    return result;
}

int to_integer(const Option &option, const std::string &value)
{
    const std::optional<int> result = client::parse_number<int>(value);
    if (!result || *result < option.min || *result > option.max)
        refuse_value(option, value,
                     fmt::format("Give a whole number from {} to {}.", option.min, option.max));
    return *result;
}

std::chrono::milliseconds to_duration(const Option &option, const std::string &value)
{
    constexpr double longest = 24 * 24 * 3600e3; // timeouts count milliseconds in 31 bits

    double seconds = 0;
    const bool parsed = parse_real(client::to_lower(value).c_str(), &seconds, GUC_UNIT_S, nullptr);
    const double milliseconds = std::round(seconds * 1000);
    if (!parsed || milliseconds < 1 || milliseconds > longest)
        refuse_value(option, value,
                     "Give a time from 1ms to 24d. Valid units are ms, s, min, h and d; a bare "
                     "number is seconds.");
    return std::chrono::milliseconds(static_cast<int64_t>(milliseconds));
}

std::vector<std::string> to_names(const Option &option, const std::string &value)
{
    std::string scratch = pg::plain_list(value);
    List *list = NIL;
    if (!pg::call([&] { return SplitIdentifierString(scratch.data(), ',', &list); }))
        refuse_value(option, value,
                     "Separate column names with commas, and put double quotes around any that "
                     "holds a space or a comma.");
    const std::span<char *const> names = pg::items<char>(list);
    return {names.begin(), names.end()};
}

// ALTER validates the options that it keeps too, so only a superuser can alter such an object.
void require_superuser(std::string_view option, const char *reason)
{
    if (!pg::call(superuser))
        throw pg::Error(ERRCODE_INSUFFICIENT_PRIVILEGE,
                        fmt::format("only a superuser may set option {}", pg::quoted(option)))
            .detail(reason)
            .hint("Ask a superuser, who must also make any other change while the option is set.");
}

// The value is not quoted, since a wrong one may hold a password.
void check_endpoint(const Option &option, const std::string &value)
{
    try {
        client::normalize_endpoint(value);
    } catch (const client::Error &error) {
        if (option.name == "endpoint")
            throw;
        throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE,
                        fmt::format("invalid value for option {}", pg::quoted(option.name)))
            .detail(error.detail())
            .hint("Give a scheme, a host name and perhaps a port, such as "
                  "https://sts-vpc.cn-hangzhou.aliyuncs.com.");
    }
}

void validate_value(const Option &option, const std::string &value)
{
    if (value.empty())
        throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE,
                        fmt::format("option {} must not be empty", pg::quoted(option.name)))
            .hint("Give it a value, or leave it out.");

    switch (option.kind) {
    case Kind::Text:
        break;
    case Kind::Endpoint:
        check_endpoint(option, value);
        break;
    case Kind::Name:
        client::check_name(option.name, value);
        break;
    case Kind::Header:
    case Kind::Secret:
        client::clean_header_value(option.name, value);
        break;
    case Kind::File:
        require_superuser(option.name, "It names a file on the database server.");
        break;
    case Kind::Keyword:
        if (!keyword_index(option.name, value))
            refuse_value(option, value,
                         fmt::format("Valid values are: {}.", client::join(option.keywords)));
        break;
    case Kind::Boolean:
        to_boolean(option, value);
        break;
    case Kind::Integer:
        to_integer(option, value);
        break;
    case Kind::Duration:
        to_duration(option, value);
        break;
    case Kind::Columns:
        to_names(option, value);
        break;
    }
}

void validate_credentials(const Options &mapping)
{
    const auto kind = mapping.keyword_if_set<client::CredentialsKind>("credentials");
    const bool has_issuer = kind && kind != client::CredentialsKind::Environment;
    if (!has_issuer && !mapping.text("credentials_endpoint").empty())
        throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE,
                        "option \"credentials_endpoint\" needs option \"credentials\" to be "
                        "ecs_role or oidc")
            .hint("Set that, or leave out credentials_endpoint.");
    if (!kind)
        return;
    require_superuser("credentials", "It uses the identity of the database server.");
    for (const char *other : {"access_id", "access_key", "security_token", "credentials_file"})
        if (!mapping.text(other).empty())
            throw pg::Error(ERRCODE_INVALID_PARAMETER_VALUE,
                            fmt::format("options \"credentials\" and {} cannot be used together",
                                        pg::quoted(other)))
                .hint(fmt::format("Leave out {0}. If the mapping has it already, add DROP {0} to "
                                  "the OPTIONS.",
                                  other));
}

} // namespace

void validate_options(List *options, OptionPlace place)
{
    for (const DefElem *given : pg::items<DefElem>(options)) {
        const Option *option = find_option(given->defname);
        if (option == nullptr || !option->allowed_on(place))
            refuse_name(given->defname, place);
        validate_value(*option, value_of(*given));
    }
    if (place == Mapping)
        validate_credentials(Options{options});
    if (place == Server && Options{options}.text("endpoint").empty())
        throw pg::Error(ERRCODE_FDW_OPTION_NAME_NOT_FOUND, "option \"endpoint\" is required")
            .hint("For example: OPTIONS (endpoint 'https://dh-cn-hangzhou.aliyuncs.com').");
}

bool may_hold_secret(List *options)
{
    return std::ranges::any_of(pg::items<DefElem>(options), [](const DefElem *given) {
        const Option *option = find_option(given->defname);
        return option == nullptr || option->kind == Kind::Secret;
    });
}

std::optional<size_t> keyword_index(std::string_view option, std::string_view value)
{
    const std::vector<std::string> &keywords = known_option(option).keywords;
    const auto found = std::ranges::find(keywords, pg::keyword(value));
    if (found == keywords.end())
        return std::nullopt;
    return found - keywords.begin();
}

std::string keyword_name(std::string_view option, size_t index)
{
    return known_option(option).keywords.at(index);
}

const std::vector<std::string> &keywords_of(std::string_view option)
{
    return known_option(option).keywords;
}

std::string set_option_command(Oid table, AttrNumber column, std::string_view option,
                               const std::string &value)
{
    const bool on_column = column != InvalidAttrNumber && known_option(option).allowed_on(Column);
    List *present = pg::call([&] {
        return on_column ? GetForeignColumnOptions(table, column) : GetForeignTable(table)->options;
    });
    const bool is_present =
        std::ranges::any_of(pg::items<DefElem>(present),
                            [&](const DefElem *given) { return given->defname == option; });

    std::string command = fmt::format("ALTER FOREIGN TABLE {}", pg::qualified_name(table));
    if (on_column)
        command += fmt::format(" ALTER COLUMN {}", pg::sql_identifier(pg::call([&] {
                                   return get_attname(table, column, false);
                               })));
    return fmt::format("{} OPTIONS ({} {} {})", command, is_present ? "SET" : "ADD", option,
                       pg::sql_literal(value));
}

std::string Options::text(std::string_view name) const
{
    for (List *options : lists_)
        for (const DefElem *given : pg::items<DefElem>(options))
            if (given->defname == name)
                return value_of(*given);
    return std::string(known_option(name).fallback);
}

bool Options::boolean(std::string_view name) const
{
    return to_boolean(known_option(name), text(name));
}

int Options::integer(std::string_view name) const
{
    return to_integer(known_option(name), text(name));
}

std::chrono::milliseconds Options::duration(std::string_view name) const
{
    return to_duration(known_option(name), text(name));
}

std::vector<std::string> Options::names(std::string_view name) const
{
    return to_names(known_option(name), text(name));
}

} // namespace datahub
