#include "datahub_fdw/pg/text.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/typed_text.hpp"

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

} // namespace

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
