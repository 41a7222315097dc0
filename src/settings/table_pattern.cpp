#include <algorithm>

#include <fmt/format.h>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/settings/table_pattern.hpp"

namespace datahub::sync {
namespace {

bool is_quote(char c)
{
    return c == '"' || c == '`';
}

// The parts between the separators that are outside quotes. Empty if a quote is left open.
std::vector<std::string_view> split(std::string_view text, char separator)
{
    std::vector<std::string_view> parts;
    char quote = '\0';
    size_t start = 0;
    for (size_t i = 0; i < text.size(); i++) {
        if (text[i] == quote) {
            quote = '\0';
        } else if (quote == '\0' && is_quote(text[i])) {
            quote = text[i];
        } else if (quote == '\0' && text[i] == separator) {
            parts.push_back(client::trim(text.substr(start, i - start)));
            start = i + 1;
        }
    }
    parts.push_back(client::trim(text.substr(start)));
    return quote == '\0' ? parts : std::vector<std::string_view>{};
}

std::string unquote(std::string_view part)
{
    if (part.size() < 2 || !is_quote(part.front()) || part.back() != part.front())
        return std::string(part);
    std::string name;
    for (size_t i = 1; i + 1 < part.size(); i += part[i] == part.front() ? 2 : 1)
        name += part[i];
    return name;
}

std::string quote_if_needed(const std::string &name)
{
    if (name.find_first_of(".,\"` ") == std::string::npos)
        return name;
    std::string quoted = "\"";
    for (const char c : name)
        quoted.append(c == '"' ? 2 : 1, c);
    return quoted + '"';
}

// Each piece between two stars is matched where it first occurs, so no name makes this slow.
bool glob(std::string_view pattern, std::string_view name)
{
    size_t star = pattern.find('*');
    if (star == std::string_view::npos)
        return pattern == name;
    if (!name.starts_with(pattern.substr(0, star)))
        return false;
    name.remove_prefix(star);
    for (pattern.remove_prefix(star + 1); (star = pattern.find('*')) != std::string_view::npos;
         pattern.remove_prefix(star + 1)) {
        const size_t at = name.find(pattern.substr(0, star));
        if (at == std::string_view::npos)
            return false;
        name.remove_prefix(at + star);
    }
    return name.ends_with(pattern);
}

} // namespace

std::string SourceName::quoted() const
{
    return fmt::format("\"{}{}{}\"", database, database.empty() ? "" : ".", table);
}

std::string SourceName::pattern() const
{
    return fmt::format("{}{}{}", quote_if_needed(database), database.empty() ? "" : ".",
                       table.empty() ? "*" : quote_if_needed(table));
}

std::optional<TablePattern> TablePattern::parse(std::string_view text)
{
    const std::vector<std::string_view> parts = split(text, '.');
    if (parts.empty() || std::ranges::any_of(parts, &std::string_view::empty))
        return std::nullopt;

    // OGG puts a catalog before the schema, and both count as the database.
    TablePattern pattern;
    pattern.spelt_table_ = unquote(parts.back());
    pattern.table_ = client::to_lower(pattern.spelt_table_);
    for (size_t i = 0; i + 1 < parts.size(); i++)
        pattern.database_ =
            (i > 0 ? *pattern.database_ + "." : "") + client::to_lower(unquote(parts[i]));
    return pattern;
}

std::vector<TablePattern> TablePattern::parse_list(std::string_view text)
{
    std::vector<TablePattern> patterns;
    for (const std::string_view item : split(text, ',')) {
        if (const std::optional<TablePattern> pattern = parse(item))
            patterns.push_back(*pattern);
        else if (!item.empty())
            return {};
    }
    return patterns;
}

bool TablePattern::matches(const SourceName &name) const
{
    return glob(table_, client::to_lower(name.table)) &&
           (!database_ || glob(*database_, client::to_lower(name.database)));
}

bool TablePattern::matches_only(const SourceName &name) const
{
    return matches(name) && is_for_one_table() &&
           (database_ ? database_->find('*') == std::string::npos : name.database.empty());
}

std::tuple<size_t, ptrdiff_t, bool> TablePattern::rank(const SourceName &name) const
{
    const std::string text = database_ ? *database_ + "." + table_ : table_;
    return {text.size(), -std::ranges::count(text, '*'), spelt_table_ == name.table};
}

bool matches_any(std::span<const TablePattern> patterns, const SourceName &name)
{
    return std::ranges::any_of(patterns, [&](const auto &each) { return each.matches(name); });
}

} // namespace datahub::sync
