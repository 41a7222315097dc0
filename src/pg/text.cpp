// Converts, trims, splits and quotes text, and moves it in and out of Datums.
#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"
}

namespace datahub::pg {
namespace {

std::string take(char *allocated)
{
    std::string text = allocated;
    pfree(allocated);
    return text;
}

std::string convert(std::string_view text, char *(*function)(const char *, int, int))
{
    // They return their argument when there is nothing to convert, and otherwise a C string.
    char *converted =
        call([&] { return function(text.data(), static_cast<int>(text.size()), PG_UTF8); });
    return converted == text.data() ? std::string(text) : take(converted);
}

// SQL_ASCII may hold any bytes, and MULE_INTERNAL has no conversion to UTF-8.
bool is_worth_converting(std::string_view text)
{
    const int encoding = GetDatabaseEncoding();
    return encoding != PG_UTF8 && encoding != PG_SQL_ASCII && encoding != PG_MULE_INTERNAL &&
           std::ranges::any_of(text, [](char c) { return IS_HIGHBIT_SET(c); });
}

// These two leave alone what to_utf8() and from_utf8() would only validate, or could not convert.
std::string as_utf8(std::string_view text)
{
    return is_worth_converting(text) ? to_utf8(text) : std::string(text);
}

std::string as_stored(std::string_view utf8)
{
    return is_worth_converting(utf8) ? from_utf8(utf8) : std::string(utf8);
}

bool consume(std::string_view &text, std::string_view prefix)
{
    const bool found = text.starts_with(prefix);
    text.remove_prefix(found ? prefix.size() : 0);
    return found;
}

struct Item {
    std::string spelling; // with its quotes
    std::string name;
};

struct Items {
    std::vector<Item> items{1};
    bool is_closed = true;
};

// An input method types curly quotes. They count only at the start, since a name may hold some.
Items split(std::string_view rest)
{
    Items list;
    std::string_view closing;
    while (!rest.empty()) {
        Item &item = list.items.back();
        const std::string_view first = rest.substr(0, 1);
        if (closing.empty() && (consume(rest, ",") || consume(rest, "，"))) {
            list.items.emplace_back();
        } else if (closing.empty() && (consume(rest, "\"") || consume(rest, "`"))) {
            item.spelling += closing = first;
        } else if (closing.empty() && client::trim_spaces(item.spelling).empty() &&
                   consume(rest, "“")) {
            item.spelling += '"';
            closing = "”";
        } else if (!closing.empty() && consume(rest, closing)) {
            item.spelling += closing == "”" ? "\"" : closing;
            if (closing == first && consume(rest, closing)) {
                item.spelling += closing;
                item.name += closing;
            } else {
                closing = {};
            }
        } else {
            item.spelling += first;
            item.name += first;
            rest.remove_prefix(1);
        }
    }
    list.is_closed = closing.empty();
    return list;
}

} // namespace

std::string trimmed(std::string_view text)
{
    return as_stored(client::trim_spaces(as_utf8(text)));
}

std::string half_width(std::string_view text)
{
    return as_stored(client::trim(client::half_width(as_utf8(text))));
}

std::optional<std::vector<std::string>> split_list(std::string_view list)
{
    const Items parsed = split(as_utf8(list));
    if (!parsed.is_closed)
        return std::nullopt;
    std::vector<std::string> names;
    for (const Item &item : parsed.items)
        if (const std::string_view name = client::trim_spaces(item.name); !name.empty())
            names.push_back(as_stored(name));
    return names;
}

std::string plain_list(std::string_view list)
{
    std::vector<std::string> spellings;
    for (const Item &item : split(as_utf8(list)).items)
        spellings.emplace_back(client::trim_spaces(item.spelling));
    return as_stored(client::join(spellings, ","));
}

std::string to_utf8(std::string_view text)
{
    return convert(text, pg_server_to_any);
}

std::string from_utf8(std::string_view utf8)
{
    return convert(utf8, pg_any_to_server);
}

std::string quoted(std::string_view text)
{
    return '"' + std::string(text) + '"';
}

std::string sql_identifier(const std::string &name)
{
    return call([&] { return quote_identifier(name.c_str()); });
}

std::string sql_literal(const std::string &text)
{
    return take(call([&] { return quote_literal_cstr(text.c_str()); }));
}

std::string qualified_name(Oid relation)
{
    return take(call([&] {
        const char *name = get_rel_name(relation);
        if (name == nullptr)
            ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                    errmsg("relation with OID %u does not exist", relation));
        return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relation)), name);
    }));
}

std::vector<std::string> name_parts(const std::string &text)
{
    std::vector<std::string> parts;
    call([&] {
        List *list = NIL;
        if (SplitIdentifierString(pstrdup(text.c_str()), '.', &list))
            for (int i = 0; i < list_length(list); i++)
                parts.emplace_back(static_cast<const char *>(list_nth(list, i)));
    });
    return parts;
}

std::string type_name(Oid type, int32 typmod)
{
    return take(call([&] {
        return typmod < 0 ? format_type_be(type) : format_type_with_typemod(type, typmod);
    }));
}

std::string keyword(std::string_view text)
{
    return client::to_lower(half_width(text));
}

Datum text_datum(std::string_view text)
{
    return call([&] {
        return PointerGetDatum(
            cstring_to_text_with_len(text.data(), static_cast<int>(text.size())));
    });
}

std::string datum_string(Datum text)
{
    const auto *value = call([&] { return PG_DETOAST_DATUM_PACKED(text); });
    return {VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value)};
}

Datum required_argument(FunctionCallInfo fcinfo, int index, const char *name)
{
    if (PG_ARGISNULL(index))
        throw Error(ERRCODE_NULL_VALUE_NOT_ALLOWED, fmt::format("{} must not be null", name))
            .hint(fmt::format("Give a value for the argument {}.", quoted(name)));
    return PG_GETARG_DATUM(index);
}

std::optional<std::string> optional_text_argument(FunctionCallInfo fcinfo, int index)
{
    if (PG_ARGISNULL(index))
        return std::nullopt;
    return datum_string(PG_GETARG_DATUM(index));
}

} // namespace datahub::pg
