#include <charconv>
#include <cstring>

#include "datahub_fdw/client/text.hpp"
#include "datahub_fdw/convert/cell_text.hpp"
#include "datahub_fdw/convert/digits.hpp"
#include "datahub_fdw/convert/reporter.hpp"
#include "datahub_fdw/pg/text.hpp"

extern "C" {
#include "common/shortest_dec.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
}

namespace datahub::convert {
namespace {

using client::CellKind;
using client::FieldType;

size_t valid_prefix(std::string_view bytes)
{
    return pg_encoding_verifymbstr(PG_UTF8, bytes.data(), static_cast<int>(bytes.size()));
}

std::string_view without_invalid_bytes(std::string_view bytes)
{
    char *const kept = static_cast<char *>(palloc(bytes.size()));
    size_t size = 0;
    while (!bytes.empty()) {
        const size_t valid = valid_prefix(bytes);
        std::memcpy(kept + size, bytes.data(), valid);
        size += valid;
        bytes.remove_prefix(std::min(valid + 1, bytes.size()));
    }
    return {kept, size};
}

// What does not parse stays as it is: text is the way to look at a bad value.
template <class Real>
std::string_view respell_real(std::string_view text)
{
    Real value = 0;
    const auto parsed = std::from_chars(text.begin() + text.starts_with('+'), text.end(), value);
    return parsed.ec == std::errc() && parsed.ptr == text.end() ? real_as_text(value) : text;
}

std::string_view respell_boolean(std::string_view text)
{
    if (text == "1" || client::equal_ignoring_case(text, "true"))
        return "true";
    return text == "0" || client::equal_ignoring_case(text, "false") ? "false" : text;
}

} // namespace

bool is_plain_ascii(std::string_view bytes)
{
    // A high bit is set by a byte that has one, and by the borrow out of a NUL.
    constexpr uint64 ones = 0x0101010101010101;
    uint64 seen = 0;
    const auto look_at = [&](size_t offset) {
        const uint64 word = eight_bytes(bytes.data() + offset);
        seen |= word | (word - ones);
    };
    if (bytes.size() < sizeof seen) {
        for (const unsigned char byte : bytes)
            seen |= byte | (byte - 1U);
    } else {
        for (size_t offset = 0; offset < bytes.size() - sizeof seen; offset += sizeof seen)
            look_at(offset);
        look_at(bytes.size() - sizeof seen);
    }
    return (seen & ones << 7) == 0;
}

bool is_valid_text(std::string_view bytes)
{
    return is_plain_ascii(bytes) || valid_prefix(bytes) == bytes.size();
}

const char *printable_text(std::string_view bytes)
{
    constexpr size_t longest = 100;
    const std::string text = pg::printable(client::utf8_prefix(bytes, longest));
    return pg::call(
        [&] { return psprintf("%s%s", text.c_str(), bytes.size() > longest ? "..." : ""); });
}

std::string_view storable_text(const CellFormat &format, std::string_view bytes)
{
    if (is_plain_ascii(bytes))
        return bytes;
    if (const size_t valid = valid_prefix(bytes); valid < bytes.size()) {
        if (!format.options.strips_invalid_text()) {
            const char *hint =
                hint_to_set(format, "To discard such bytes", "invalid_text", "strip");
            ereport(ERROR, errcode(ERRCODE_CHARACTER_NOT_IN_REPERTOIRE),
                    errmsg("invalid byte sequence for encoding \"UTF8\": 0x%02x at offset %zu",
                           static_cast<unsigned char>(bytes[valid]), valid),
                    errhint("PostgreSQL cannot store NUL or invalid UTF-8 in text. %s", hint));
        }
        bytes = without_invalid_bytes(bytes);
    }
    if (GetDatabaseEncoding() == PG_UTF8)
        return bytes;
    const char *converted = pg_any_to_server(bytes.data(), static_cast<int>(bytes.size()), PG_UTF8);
    return converted == bytes.data() ? bytes : converted;
}

std::string_view cell_as_text(const CellFormat &format, const client::Cell &cell)
{
    if (cell.kind == CellKind::Float)
        return real_as_text(static_cast<float>(cell.real));
    if (cell.kind == CellKind::Double)
        return real_as_text(cell.real);
    if (cell.kind != CellKind::Text) {
        client::CellScratch scratch;
        return c_string(client::cell_text(cell, scratch));
    }

    const std::string_view text = storable_text(format, cell.text());
    switch (format.type) {
    case FieldType::Float:
        return respell_real<float>(text);
    case FieldType::Double:
        return respell_real<double>(text);
    case FieldType::Boolean:
        return respell_boolean(text);
    default:
        return text;
    }
}

std::string_view real_as_text(float value)
{
    return float_to_shortest_decimal(value);
}

std::string_view real_as_text(double value)
{
    return double_to_shortest_decimal(value);
}

std::string_view without_escaped_nul(std::string_view json)
{
    constexpr std::string_view escape = "\\u0000";
    if (json.find(escape) == std::string_view::npos)
        return json;

    StringInfoData kept;
    initStringInfo(&kept);
    while (!json.empty()) {
        if (json.starts_with(escape)) {
            json.remove_prefix(escape.size());
            continue;
        }
        // An escaped backslash is taken whole, so that it starts no escape of its own.
        const std::string_view piece = json.substr(0, json.front() == '\\' ? 2 : 1);
        appendBinaryStringInfo(&kept, piece.data(), static_cast<int>(piece.size()));
        json.remove_prefix(piece.size());
    }
    return {kept.data, static_cast<size_t>(kept.len)};
}

} // namespace datahub::convert
