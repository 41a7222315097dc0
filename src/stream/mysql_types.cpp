#include <algorithm>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/stream/mysql_types.hpp"

namespace datahub::sync {
namespace {

using enum WireType::Kind;

// The names of each kind, with a space on both sides.
constexpr std::pair<WireType::Kind, std::string_view> type_names[] = {
    {Boolean, " bool boolean "},
    {Integer, " tinyint smallint mediumint int integer bigint int64 year "},
    {Decimal, " decimal dec numeric fixed number serial "},
    {Real, " float double real "},
    {Text, " char varchar varchar2 nchar nvarchar tinytext text mediumtext longtext clob "},
    {Json, " json "},
    {Date, " date "},
    {Timestamp, " datetime "},
    {TimestampTz, " zoned_datetime "},
    {Instant, " timestamp "},
    {Interval, " time "},
    {Bytes, " binary varbinary tinyblob blob mediumblob longblob "},
    {Bit, " bit "},
    {EnumIndex, " enum "},
    {SetMask, " set "},
    {MysqlGeometry, " geometry point linestring polygon multipoint multilinestring multipolygon "
                    "geometrycollection geomcollection "},
};

WireType::Kind kind_named(const std::string &name)
{
    const std::string word = ' ' + name + ' ';
    for (const auto &[kind, names] : type_names)
        if (names.find(word) != std::string_view::npos)
            return kind;
    return Undeclared;
}

// Reads ('a','it''s','back\\slash'), as SHOW CREATE TABLE writes it.
std::vector<std::string> parse_labels(std::string_view list)
{
    std::vector<std::string> labels;
    char quote = '\0';
    for (size_t i = 0; i < list.size(); i++) {
        const char character = list[i];
        const char next = i + 1 < list.size() ? list[i + 1] : '\0';
        if (quote == '\0') {
            if (character == ')')
                break;
            if (character == '\'' || character == '"') {
                quote = character;
                labels.emplace_back();
            }
        } else if (character == '\\' || (character == quote && next == quote)) {
            labels.back() += next == 'n' ? '\n' : next == 'r' ? '\r' : next;
            i++;
        } else if (character == quote) {
            quote = '\0';
        } else {
            labels.back() += character;
        }
    }
    return labels;
}

int32_t parse_bit_length(std::string_view rest)
{
    constexpr int32_t most_bits = 64;
    if (!rest.starts_with('('))
        return 1;
    const auto length =
        client::parse_number<int32_t>(client::trim(rest.substr(1, rest.find(')') - 1)));
    return std::clamp(length.value_or(most_bits), 1, most_bits);
}

} // namespace

WireType parse_sql_type(std::string_view declaration, SqlDialect dialect)
{
    declaration = client::trim(declaration);
    const std::string name =
        client::to_lower(declaration.substr(0, declaration.find_first_of("( ")));
    const std::string_view rest = client::trim(declaration.substr(name.size()));
    const bool is_oms = dialect == SqlDialect::Oms;
    WireType type{kind_named(name), is_oms ? BinaryEncoding::Base64 : BinaryEncoding::Latin1};

    // OMS calls a signed bigint "int64", and an unsigned one "bigint".
    if (name == "bigint" && (is_oms || client::contains_ignoring_case(rest, "unsigned") ||
                             client::contains_ignoring_case(rest, "zerofill")))
        type.kind = Decimal;
    if (type.kind == Bit && is_oms)
        type.kind = Bytes;
    if (type.kind == MysqlGeometry && is_oms)
        type.kind = Undeclared;
    if (type.kind == Bit)
        type.scale = parse_bit_length(rest);
    if (type.kind == EnumIndex || type.kind == SetMask) {
        if (!is_oms)
            type.labels = parse_labels(rest);
        if (type.labels.empty())
            type.kind = Text;
    }
    return type;
}

} // namespace datahub::sync
