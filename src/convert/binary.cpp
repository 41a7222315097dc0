#include "datahub_fdw/convert/binary.hpp"
#include "datahub_fdw/convert/cell_text.hpp"
#include "datahub_fdw/convert/reporter.hpp"

extern "C" {
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
}

namespace datahub::convert {
namespace {

Datum decode_as(const char *encoding, std::string_view encoded)
{
    // PostgreSQL would quote the byte, which may not be valid in a message.
    if (!is_plain_ascii(encoded))
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("invalid %s data: \"%s\"", encoding, printable_text(encoded)));
    return DirectFunctionCall2(binary_decode, varlena_of(encoded), CStringGetTextDatum(encoding));
}

Datum from_hex(std::string_view encoded)
{
    const bool has_prefix =
        encoded.starts_with("0x") || encoded.starts_with("0X") || encoded.starts_with("\\x");
    return decode_as("hex", encoded.substr(has_prefix ? 2 : 0));
}

// PostgreSQL's own conversion refuses NUL.
Datum from_latin1(std::string_view encoded)
{
    char *const bytes = static_cast<char *>(palloc(encoded.size()));
    size_t size = 0;
    for (size_t at = 0; at < encoded.size(); at++) {
        const auto *next = reinterpret_cast<const unsigned char *>(encoded.data() + at);
        if (*next >= 0x80 &&
            (*next > 0xc3 || ++at == encoded.size() || !pg_utf8_islegal(next, 2) || *next < 0xc2))
            ereport(ERROR, errcode(ERRCODE_UNTRANSLATABLE_CHARACTER),
                    errmsg("invalid latin1 data: \"%s\"", printable_text(encoded)),
                    errdetail("Under binary_encoding \"latin1\", each character stands for one "
                              "byte, and so must be U+00FF or lower."));
        bytes[size++] = static_cast<char>(utf8_to_unicode(next));
    }
    return varlena_of({bytes, size});
}

// Whether each backslash begins \\ or an octal byte such as \101.
bool has_valid_escapes(std::string_view encoded)
{
    const auto is_octal = [](char c) { return c >= '0' && c <= '7'; };
    for (size_t at = 0; (at = encoded.find('\\', at)) != std::string_view::npos; at += 2) {
        const std::string_view rest = encoded.substr(at + 1, 3);
        if (!rest.starts_with('\\') &&
            !(rest.size() == 3 && rest[0] <= '3' && std::ranges::all_of(rest, is_octal)))
            return false;
    }
    return true;
}

// Without backslashes, bytea's syntax gives the bytes as they are. So does what cannot be text.
Datum from_bytea_syntax(const CellFormat &format, std::string_view encoded)
{
    if (encoded.find('\\') == std::string_view::npos || !is_valid_text(encoded))
        return varlena_of(encoded);
    if (encoded.starts_with("\\x"))
        return from_hex(encoded);

    const auto hint = [&] {
        return hint_to_set(format, "To keep the bytes as they are", "binary_encoding", "raw");
    };
    if (!has_valid_escapes(encoded)) {
        const char *advice = hint();
        ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
                errmsg("invalid input syntax for type bytea"), errhint("%s", advice));
    }
    if (should_warn(Doubt::Escapes))
        warn(Doubt::Escapes,
             "a backslash was read as an escape of bytea, since binary_encoding is not set", "",
             hint());
    return DirectFunctionCall1(byteain, CStringGetDatum(c_string(encoded)));
}

} // namespace

Datum decode_binary(const CellFormat &format, std::string_view encoded)
{
    if (!format.options.binary_encoding)
        return from_bytea_syntax(format, encoded);
    switch (*format.options.binary_encoding) {
    case BinaryEncoding::Base64:
        return decode_as("base64", encoded);
    case BinaryEncoding::Hex:
        return from_hex(encoded);
    case BinaryEncoding::Latin1:
        return from_latin1(encoded);
    case BinaryEncoding::Raw:
        break;
    }
    return varlena_of(encoded);
}

std::string_view encode_binary(BinaryEncoding encoding, std::string_view bytes)
{
    if (encoding == BinaryEncoding::Raw) {
        if (!is_valid_text(bytes))
            ereport(ERROR, errcode(ERRCODE_CHARACTER_NOT_IN_REPERTOIRE),
                    errmsg("cannot publish NUL or invalid UTF-8 under binary_encoding \"raw\""),
                    errhint("Publish through a foreign table that has another binary_encoding."));
        return bytes;
    }
    if (encoding == BinaryEncoding::Latin1) {
        auto *const encoded = static_cast<unsigned char *>(palloc(2 * bytes.size()));
        size_t size = 0;
        for (const unsigned char byte : bytes)
            size += pg_utf_mblen(unicode_to_utf8(byte, encoded + size));
        return {reinterpret_cast<const char *>(encoded), size};
    }
    const char *name = encoding == BinaryEncoding::Hex ? "hex" : "base64";
    char *encoded = TextDatumGetCString(
        DirectFunctionCall2(binary_encode, varlena_of(bytes), CStringGetTextDatum(name)));
    // PostgreSQL breaks base64 into lines, which Java's basic decoder refuses.
    return {encoded, std::remove(encoded, encoded + strlen(encoded), '\n')};
}

} // namespace datahub::convert
