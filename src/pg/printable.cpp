// Makes text from outside safe to put in an error.
#include "datahub_fdw/pg/compat.hpp"
#include "datahub_fdw/pg/error.hpp"

extern "C" {
#include "access/xact.h"
#include "catalog/namespace.h"
#include "mb/pg_wchar.h"
}

namespace datahub::pg {
namespace {

// Appends the longest prefix of the bytes that the database can hold, and returns its length.
size_t append_convertible(std::string &text, std::string_view bytes, Oid conversion)
{
    const int encoding = GetDatabaseEncoding();
    const int length = static_cast<int>(std::min<size_t>(bytes.size(), 1024));
    if (conversion != InvalidOid) {
        unsigned char converted[1024 * MAX_CONVERSION_GROWTH + 1];
        const int used = call([&] {
            return pg_do_encoding_conversion_buf(
                conversion, PG_UTF8, encoding,
                reinterpret_cast<unsigned char *>(const_cast<char *>(bytes.data())), length,
                converted, sizeof converted, true);
        });
        text += reinterpret_cast<const char *>(converted);
        return used;
    }
    size_t used = pg_encoding_verifymbstr(PG_UTF8, bytes.data(), length);
    if (encoding != PG_UTF8 && encoding != PG_SQL_ASCII)
        used = std::find_if(bytes.begin(), bytes.begin() + used,
                            [](char c) { return IS_HIGHBIT_SET(c); }) -
               bytes.begin();
    text += bytes.substr(0, used);
    return used;
}

std::string escaped(char byte)
{
    return fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
}

} // namespace

std::string printable(std::string_view bytes)
{
    const bool ascii = std::ranges::none_of(bytes, [](char c) { return IS_HIGHBIT_SET(c); });
    Oid conversion = InvalidOid;
    if (!ascii && GetDatabaseEncoding() != PG_UTF8 && IsTransactionState())
        conversion = call([] { return FindDefaultConversionProc(PG_UTF8, GetDatabaseEncoding()); });

    std::string text;
    while (!bytes.empty()) {
        size_t used = append_convertible(text, bytes, conversion);
        if (used == 0) {
            text += escaped(bytes.front());
            used = 1;
        }
        bytes.remove_prefix(used);
    }
    return text;
}

std::string valid_text(std::string text)
{
    std::string valid;
    for (std::string_view rest = text; !rest.empty();) {
        const size_t good = pg_encoding_verifymbstr(GetDatabaseEncoding(), rest.data(),
                                                    static_cast<int>(rest.size()));
        if (good == text.size())
            return text;
        valid += rest.substr(0, good);
        if (good < rest.size())
            valid += escaped(rest[good]);
        rest.remove_prefix(std::min(good + 1, rest.size()));
    }
    return valid;
}

} // namespace datahub::pg
