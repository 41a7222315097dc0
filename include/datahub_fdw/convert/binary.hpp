// Bytes that travel as text, under binary_encoding. Call these inside pg::call.
#pragma once

#include "datahub_fdw/convert/cell_format.hpp"
#include "datahub_fdw/pg/compat.hpp"

namespace datahub::convert {

// A text or a bytea that holds a copy of the bytes.
inline Datum varlena_of(std::string_view bytes)
{
    void *value = palloc(VARHDRSZ + bytes.size());
    SET_VARSIZE(value, VARHDRSZ + bytes.size());
    std::ranges::copy(bytes, VARDATA(value));
    return PointerGetDatum(value);
}

// A bytea.
Datum decode_binary(const CellFormat &format, std::string_view encoded);

// The reverse, in UTF-8.
std::string_view encode_binary(BinaryEncoding encoding, std::string_view bytes);

} // namespace datahub::convert
