#include "datahub_fdw/pg/typed_text.hpp"
#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/client/typed_text.hpp"
#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "mb/pg_wchar.h"
}

namespace datahub::pg {
namespace {

// SQL_ASCII may hold any bytes, and MULE_INTERNAL has no conversion to UTF-8.
std::string convert(std::string_view text, char *(*function)(const char *, int, int))
{
    const int encoding = GetDatabaseEncoding();
    if (encoding == PG_UTF8 || encoding == PG_SQL_ASCII || encoding == PG_MULE_INTERNAL ||
        std::ranges::none_of(text, [](char c) { return IS_HIGHBIT_SET(c); }))
        return std::string(text);
    return call([&] { return function(text.data(), static_cast<int>(text.size()), PG_UTF8); });
}

std::string as_utf8(std::string_view text)
{
    return convert(text, pg_server_to_any);
}

std::string as_stored(std::string_view utf8)
{
    return convert(utf8, pg_any_to_server);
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

} // namespace datahub::pg
